"""Every folder in models/ runs with the one command."""

import runpy

import pytest

from tests.reporting.commands import ROOT, answer, row

FOLDERS = sorted(path.parent for path in ROOT.glob("models/*/analysis.toml"))
STATISTICAL = {"estimate": "target, statistical"}

# A figure that each README quotes: its table and row, and the limits that the words allow.
QUOTED = {
    "harbor_ridge": ("summary", {"estimate": "target, total"}, 4.7, 5.0),
    "star_inner_city": ("summary", STATISTICAL, -1, 1),
    "arthritis_to_cardio": ("mean_outcome", STATISTICAL | {"arm": "drug"}, 0.094, 0.098),
    "bcg_by_latitude": ("44-degrees/summary", STATISTICAL, 0.32, 0.38),
    "two_papers": ("summary", STATISTICAL, 1.05, 1.15),
    "breast_cancer_survival": ("summary", STATISTICAL, 100, 200),
    "insurance_portfolio": ("summary", STATISTICAL | {"measure": "observed"}, 0.18, 0.2),
}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_folder_runs(folder, tmp_path):
    found = answer("run", folder / "analysis.toml", "--out", tmp_path)
    table, labels, least, most = QUOTED[folder.name]
    assert least < row(found, table, **labels)["mean"] < most
    assert list(tmp_path.rglob("report.html"))
    if folder.name == "insurance_portfolio":
        assert {path.name for path in tmp_path.glob("*.png")} == {"calibration.png", "drift.png"}


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("models/*/make_data.py")), ids=lambda p: p.parent.name
)
def test_the_script_makes_the_data(script, tmp_path):
    runpy.run_path(str(script))["main"](tmp_path)
    made, kept = (
        {p.name: p.read_text() for p in f.glob("*.csv")} for f in (tmp_path, script.parent)
    )
    assert made == kept
