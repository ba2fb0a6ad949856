"""What is written for others gives no figure for a few people, even by simple subtraction."""

import json

import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.reporting.commands import invoke
from tests.storage.test_privacy import fitted, people

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")


def report(result, tmp_path):
    bt.write_report(result, tmp_path / "report.json", sensitivity=False)
    return json.loads((tmp_path / "report.json").read_text("utf-8"))["sections"]


def with_one_heavy_person():
    """The one row in Moray weighs as much as 50, and Angus has exactly 10 light ones."""
    sites = ["Moray"] + ["Angus"] * 10 + ["Fife"] * 89
    return pd.DataFrame({"site": sites, "w": [50] + [0.5] * 10 + [1] * 89})


def test_a_report_names_no_small_subgroup_and_python_gives_them_all(tmp_path):
    fit = fitted(bt.Trial(people(400, 0), outcome="y", treatment="arm"), modifiers="site")
    result = bt.transport(fit, bt.Target.from_rows(with_one_heavy_person(), weights="w"))
    assert bt.effect_by(result, "site")["share"].notna().sum() == 6
    blocks = [json.dumps(b) for own in report(result, tmp_path).values() for b in own["blocks"]]
    (shown,) = [block for block in blocks if "Subgroups, with" in block]
    assert [site in shown for site in ("Fife", "Angus", "Moray")] == [True, True, False]


def test_the_command_line_writes_no_share_of_a_few_rows(tmp_path):
    people(400, 0).to_csv(tmp_path / "trial.csv")
    with_one_heavy_person().assign(age=np.linspace(45, 65, 100)).to_csv(tmp_path / "target.csv")
    (tmp_path / "a.toml").write_text(
        '[trial]\ndata = "trial.csv"\noutcome = "y"\ntreatment = "arm"\n'
        '[model]\nmodifiers = "age"\nflexible = false\n[target]\ndata = "target.csv"\n'
        'weights = "w"\n[tables.effect_by]\nby = "site"\n'
    )
    done = invoke("run", tmp_path / "a.toml", "--out", tmp_path / "out", "--format", "json")
    assert done.exit_code == 0, done.output
    table = pd.read_csv(tmp_path / "out" / "effect_by.csv")
    assert set(table.loc[table["share"].isna(), "site"]) == {"Moray"}
    assert table["mean"].notna().all()


def test_the_flow_of_people_gives_no_small_count(tmp_path):
    rows = people(400, 0)
    rows.loc[[0, 2, 4, *range(1, 41, 2)], "y"] = np.nan
    fit = fitted(bt.Trial(rows, outcome="y", treatment="arm"), modifiers="site", flexible=False)
    result = bt.transport(fit, bt.Target.from_rows(rows[["site"]]))
    (flow,) = [b for b in report(result, tmp_path)["checks"]["blocks"] if "The flow of" in str(b)]
    assert "197" not in json.dumps(flow)
    bt.write_report(result, tmp_path / "report.md", sensitivity=False)
    page = (tmp_path / "report.md").read_text("utf-8")
    for cells in ("| 200 | 200 |", "Analysed | withheld | 180 |", "| fewer than 10 | 20 |"):
        assert cells in page


@pytest.mark.parametrize("written", [[], ["site:age"]])
def test_a_products_constants_do_not_say_who_had_a_rare_level(written, tmp_path):
    found = []
    for person in (np.argmin, np.argmax):
        rows = people(400, 0)
        rows.loc[:99, "site"] = "Fife"
        rows.loc[person(rows["age"][:100]), "site"] = "Orkney"
        trial = bt.Trial(rows, outcome="y", treatment="arm")
        fitted(trial, modifiers=["age", "site", *written]).save(tmp_path / "fit.nc")
        stored = bt.load(tmp_path / "fit.nc").description.predictor
        if written:
            found.append(next(t.centre for t in stored.terms.values() if len(t.factors) > 1))
        else:
            found.append(next(d.overlap for d in stored.derived.values() if len(d.terms) > 1))
    assert np.abs(found[0]).max() > 0.01
    np.testing.assert_allclose(*found, atol=1e-9)


def test_the_methods_describe_a_two_part_model(tmp_path):
    rows = people(400, 0).assign(paid=lambda f: f["time"] * f["event"])
    trial = bt.Trial(rows, outcome="paid", treatment="arm", family="hurdle_gamma")
    fit = fitted(trial, modifiers="site", flexible=False)
    result = bt.transport(fit, bt.Target.from_rows(rows[["site"]]))
    assert "above zero" in str(report(result, tmp_path)["methods"])
