import json
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.reporting.commands import (
    HARBOR,
    ROOT,
    answer,
    contents,
    harbor_file,
    invoke,
    refusal,
    row,
)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    file = harbor_file(tmp_path_factory.mktemp("ran"))
    return file, file.parent / "out/analysis", answer("run", file, "--format", "md")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bayestransport", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"pandas", "pydantic", "numpy"}
    assert "sensitivity" in done.stdout
    assert "completion" not in done.stdout


def test_run_gives_the_answer_of_the_python_api(ran):
    file, out, found = ran
    trial = bt.Trial(file.parent / "harbor.csv", outcome="score", treatment="arm", control="usual")
    fit = bt.fit(bt.Model(trial, diagram="S -> prep -> score; arm -> score"), seed=1)
    expected = bt.transport(fit, bt.Target.from_rows(file.parent / "ridge.csv")).summary()["sd"]
    assert [r["sd"] for r in found["tables"]["summary"]["rows"]] == pytest.approx(list(expected))
    assert list(pd.read_csv(out / "summary.csv")["sd"]) == pytest.approx(list(expected))
    assert list(bt.load(out / "result.nc").summary()["sd"]) == pytest.approx(list(expected))
    assert sorted(found["files"]) == sorted(map(str, out.glob("[!.]*")))


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (HARBOR + "[fit]\ndraws = 20", 3, "more draws"),
        (HARBOR.replace("S -> prep", "S -> score; S -> prep"), 1, "S -> score"),
        (HARBOR + "[tables.effect_by]\nby = 'perp'", 1, "[tables.effect_by]"),
    ],
)
def test_a_failure_leaves_earlier_outputs_whole(ran, tmp_path, change, status, words):
    before = contents(ran[1])
    assert words in refusal("run", harbor_file(tmp_path, change), "--out", ran[1], status=status)
    assert contents(ran[1]) == before


def test_a_stored_fit_goes_to_a_new_target_without_its_rows(ran, tmp_path):
    (tmp_path / "vale.csv").write_text("prep\n" + "less\nmore\n" * 500)
    found = answer("transport", ran[1] / "fit.nc", tmp_path / "vale.csv", "--format", "md")
    assert row(found, "summary", estimate="target, statistical")["mean"] == pytest.approx(
        6, abs=0.05
    )
    assert (tmp_path / "out/vale-transport/report.md").exists()


def test_a_stored_fit_refuses_other_rows(ran, tmp_path):
    file = harbor_file(tmp_path)
    pd.read_csv(tmp_path / "harbor.csv")[:900].to_csv(tmp_path / "harbor.csv", index=False)
    assert "not the data" in refusal("transport", ran[1] / "fit.nc", file)


def test_report_takes_its_scope_from_the_file(ran, tmp_path):
    file = harbor_file(tmp_path, HARBOR + "scope.population = 'evening learners of Ridge'")
    answer("report", ran[1] / "result.nc", file, "--out", tmp_path / "page.md")
    assert "evening learners of Ridge" in (tmp_path / "page.md").read_text(encoding="utf-8")
    assert "holds a fit" in refusal("report", ran[1] / "fit.nc")


def test_check_judges_support_without_fitting(tmp_path, monkeypatch):
    monkeypatch.setattr(bt, "fit", None)
    file = harbor_file(tmp_path)
    assert row(answer("check", file), "support")["ess"] == pytest.approx(390.2, abs=0.5)
    (tmp_path / "ridge.csv").write_text("prep\nless\n[bold]evening\n")
    assert "[bold]evening" in refusal("check", file)
    file.write_text(HARBOR + "[transport]\nunsupported = 'restrict'")
    found = answer("check", file)
    assert row(found, "support")["unsupported_share"] == 0.5
    assert "50.0%" in found["warnings"][0]
    assert not (tmp_path / "out").exists()


def test_sensitivity_resumes_and_workers_change_nothing(tmp_path):
    file = harbor_file(tmp_path, HARBOR + "[sensitivity]\nunmeasured = {penalty = -3, no = false}")
    found = answer("sensitivity", file)
    assert row(found, "sensitivity", scenario="penalty")["effect"] == pytest.approx(4.6, abs=0.05)
    assert (
        answer("sensitivity", file, "--workers", 2, "--out", tmp_path / "two")["tables"]
        == found["tables"]
    )
    checkpoint = tmp_path / "out/analysis/.sensitivity-checkpoint.json"
    checkpoint.write_text(checkpoint.read_text().replace('"method": "', '"method": "kept '))
    assert row(answer("sensitivity", file), "sensitivity", scenario="no")["method"].startswith(
        "kept"
    )


def test_init_writes_a_file_that_runs_and_never_overwrites(tmp_path):
    harbor_file(tmp_path)
    odd = 'prep "level"\\'
    for name in ("harbor.csv", "ridge.csv"):
        rows = pd.read_csv(tmp_path / name).rename(columns={"prep": odd})
        rows.rename_axis("id").to_csv(tmp_path / name)
    (tmp_path / "elsewhere").mkdir()
    file = tmp_path / "elsewhere/new.toml"
    words = ["init", tmp_path / "harbor.csv", tmp_path / "ridge.csv", "--out", file]
    answer(*words)
    assert "trial.outcome" in refusal("check", file)
    before = file.read_bytes()
    assert "exists" in refusal(*words)
    assert file.read_bytes() == before
    file.unlink()
    answer(*words, "--outcome", "score", "--treatment", "arm", "--control", "usual")
    assert tomllib.loads(file.read_text())["model"]["modifiers"] == [odd]
    assert row(answer("check", file), "support")["unsupported_share"] == 0


def test_warnings_are_single_lines_on_standard_error(tmp_path):
    file = harbor_file(tmp_path)
    with (tmp_path / "harbor.csv").open("a") as rows:
        rows.write("less,usual,\n")
    done = invoke("check", file, "--json")
    assert done.stderr == f"Warning: {json.loads(done.stdout)['warnings'][0]}\n"


def test_the_demo_leaves_all_that_the_wheel_ships(tmp_path):
    found = answer("demo", "--out", tmp_path)
    means = [
        row(found, "summary", estimate=name)["mean"] for name in ("trial", "target, statistical")
    ]
    assert [round(mean, 1) for mean in means] == [3.6, 7.6]
    assert "Ridge" in (tmp_path / "report.html").read_text(encoding="utf-8")
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"][
        "targets"
    ]["wheel"]
    for name in ("analysis.toml", "harbor.csv", "ridge.csv"):
        assert f"models/harbor_ridge/{name}" in wheel["force-include"]
    answer("check", tmp_path / "analysis.toml")


def test_a_warning_from_a_converged_fit_is_passed_on(tmp_path):
    text = HARBOR.replace('better = "higher"', 'family = "poisson"')
    text = text.replace("[model]", "[model]\nflexible = false")
    path = harbor_file(tmp_path, text)
    rows = pd.read_csv(tmp_path / "harbor.csv")
    clumped = np.random.default_rng(1).negative_binomial(1, 0.1, len(rows))
    rows.assign(score=clumped).to_csv(tmp_path / "harbor.csv", index=False)
    warnings = answer("run", path, "--format", "md")["warnings"]
    assert any("negative_binomial" in warning for warning in warnings)


def test_report_keeps_the_files_own_sensitivity_study_and_names(ran, tmp_path):
    extra = "[sensitivity]\nunmeasured = { mine = -3 }\n[scope]\narm_names = { usual = 'lessons' }"
    file = harbor_file(tmp_path, HARBOR + extra)
    answer("report", ran[1] / "result.nc", file, "--out", tmp_path / "again.md")
    text = (tmp_path / "again.md").read_text("utf-8")
    assert "| mine | 4.6 |" in text
    assert "than with lessons" in text
