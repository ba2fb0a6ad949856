import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.analysis import mixed
from tests.harbor import harbor_fit, harbor_rows, harbor_trial, ridge

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")


def rows(table, estimate="statistical"):
    return table.xs(estimate, level="estimate").droplevel("contrast")


def test_harbor_subgroups_have_their_known_effects():
    result = bt.transport(harbor_fit(), ridge())
    table = rows(bt.effect_by(result, "prep"))
    assert table["mean"].to_dict() == pytest.approx({"less": 10, "more": 2}, abs=0.03)
    assert table["share"] @ table["mean"] == pytest.approx(
        float(result.effect(uncertainty="statistical").mean())
    )


@pytest.mark.parametrize("name", ["estimate", "contrast"])
def test_a_column_may_be_named_as_one_of_the_tables_own_levels(name):
    target = bt.Target.from_rows({"prep": ["less", "more"], name: ["a", "b"]})
    table = rows(bt.effect_by(bt.transport(harbor_fit(), target), name))
    assert table.index.name == f"{name} (column)"
    assert table["mean"]["a"] > table["mean"]["b"]


@pytest.mark.parametrize("size", [400, 6000])
@pytest.mark.parametrize("by", ["age", "region", ["sex", "income"]])
def test_groups_add_up_to_the_whole_under_a_baseline(size, by):
    target = mixed.people(size, 1, age=54)
    target["region"] = np.where(target["marker"] > 0, "north", None)
    target["income"] = target["age"] * 1000 + 7
    target.loc[:39, "age"] = np.nan
    result = bt.transport(
        mixed.fitted(), bt.Target.from_rows(target), baseline=bt.Baseline(mean=0.1)
    )
    table = bt.effect_by(result, by)
    for kind in ("statistical", "total"):
        own, whole = rows(table, kind), result.effect(uncertainty=kind)
        assert own["share"].sum() == pytest.approx(1)
        assert own["share"] @ own["mean"] == pytest.approx(
            float(whole.mean()), abs=0.06 * float(whole.std())
        )
    if isinstance(by, str):
        assert rows(table).loc["(blank)", "share"] == pytest.approx(target[by].isna().mean())


def test_given_edges_match_separate_transports():
    fit, target = mixed.fitted(), mixed.people(500, 2)
    table = rows(
        bt.effect_by(
            bt.transport(fit, bt.Target.from_rows(target)), "age", bins=[45, 60], scale="ratio"
        )
    )
    assert list(table.index) == ["under 45", "45 to under 60", "60 and over"]
    alone = bt.transport(fit, bt.Target.from_rows(target[target["age"] >= 60])).effect(
        "ratio", uncertainty="statistical"
    )
    assert table["mean"].iloc[-1] == pytest.approx(float(alone.mean()), abs=0.005)


def test_a_restricted_result_shows_whom_it_leaves_out():
    shares = pd.DataFrame({"prep": ["less", "more", "evening"], "share": [0.35, 0.15, 0.5]})
    result = bt.transport(
        harbor_fit(), bt.Target.from_shares(shares, share="share"), unsupported="restrict"
    )
    table = rows(bt.effect_by(result, "prep"))
    assert table.loc["evening", ["share", "supported"]].tolist() == [0, 0]
    assert np.isnan(table.loc["evening", "mean"])
    assert table.loc["less", "share"] == pytest.approx(0.7)


def test_raw_estimates_are_differences_in_means_with_welch_errors():
    data = harbor_rows(noise=8)
    result = bt.transport(harbor_fit(data), ridge())
    raw = rows(bt.effect_by(result, "prep", population="trial"), "raw")
    arms = data[data["prep"] == "less"].groupby("arm")["score"]
    assert raw.loc["less", "mean"] == pytest.approx(10)
    assert raw.loc["less", "sd"] == pytest.approx(np.sqrt((arms.sem() ** 2).sum()))


def test_a_loaded_result_asks_for_what_it_lacks(tmp_path):
    frame = pd.DataFrame({"prep": ["less"] * 70 + ["more"] * 30, "town": list("ab" * 50)})
    target = bt.Target.from_rows(frame)
    result = bt.transport(harbor_fit(), target)
    result.save(tmp_path / "r.nc")
    loaded = bt.load(tmp_path / "r.nc")
    assert bt.effect_by(loaded, "prep").equals(bt.effect_by(result, "prep"))
    assert bt.effect_by(loaded, "town", target=target).equals(bt.effect_by(result, "town"))
    assert len(bt.effect_by(loaded, "prep", population="trial", evidence=harbor_trial())) == 4
    with pytest.raises(bt.BayesTransportError, match="Pass target="):
        bt.effect_by(loaded, "town")
    with pytest.raises(bt.BayesTransportError, match="not the Target"):
        bt.effect_by(loaded, "prep", target=ridge())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "perp"}, "Did you mean 'prep'"),
        ({"by": []}, "empty"),
        ({"by": "prep", "bins": [1]}, "labels"),
        ({"by": "prep", "bins": [2, 1]}, "rising"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(bt.BayesTransportError, match=message):
        bt.effect_by(bt.transport(harbor_fit(), ridge()), **options)
