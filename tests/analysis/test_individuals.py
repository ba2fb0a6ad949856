import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.analysis import mixed
from tests.harbor import harbor_fit, harbor_rows, ridge

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")


def risks(better="lower", **options):
    """Risks of 0.20 and 0.10 where c is 'low', and 0.50 and 0.30 where it is 'high'."""
    cells = [("low", 0, 0.2), ("low", 1, 0.1), ("high", 0, 0.5), ("high", 1, 0.3)]
    rows = [(c, t, y, round(1e6 * (p if y else 1 - p))) for c, t, p in cells for y in (0, 1)]
    rows = pd.DataFrame(rows, columns=["c", "t", "y", "n"])
    trial = bt.Trial(rows, outcome="y", treatment="t", count="n", better=better)
    target = bt.Target.from_shares(pd.DataFrame({"c": ["low", "high"], "p": [0.6, 0.4]}), share="p")
    return bt.transport(
        bt.fit(bt.Model(trial, modifiers="c"), seed=1, draws=250), target, **options
    )


def test_a_profile_is_a_labelled_result():
    person = bt.individual_effect(
        bt.transport(harbor_fit(), ridge(), unmeasured=-3), {"prep": "less"}
    )
    assert float(person.effect().mean()) == pytest.approx(7, abs=0.03)
    assert "people like them" in " ".join(repr(person).split())
    assert person.chances is None
    assert not person.warnings


def test_bounds_follow_frechet():
    person = bt.individual_effect(risks(), {"c": "high"}, observed={0: 1})
    table = person.chances.xs("statistical", level="estimate")[["at_least", "at_most"]]
    expected = [[0.2, 0.5], [0, 0.3], [0.2, 0.2], [0, 0.6], [0.6, 0.6]]
    np.testing.assert_allclose(table, expected, atol=0.003)


def test_direction_is_never_guessed():
    def names(better):
        return set(
            bt.individual_effect(risks(better), {"c": "high"})
            .chances.xs("statistical", level="estimate")
            .index.get_level_values("chance")
        )

    assert names(None) == {"event only under 1", "event only under 0"}
    assert names("higher") == {"benefit", "harm"}  # the data contradict "no harm"


@pytest.mark.parametrize("carry", [None, "ratio"])
def test_the_baseline_is_matched_in_the_whole_target(carry, tmp_path):
    result = risks(baseline=bt.Baseline(events=50, n=1000, carry=carry))
    low, high = (bt.individual_effect(result, {"c": c}) for c in ("low", "high"))
    for kind in ("statistical", "total"):
        np.testing.assert_allclose(
            0.6 * low.estimand.means[kind] + 0.4 * high.estimand.means[kind],
            result.estimand.means[kind],
        )
    high.save(tmp_path / "person.nc", records=True)
    loaded = bt.load(tmp_path / "person.nc")
    np.testing.assert_allclose(loaded.estimand.rerun().means["total"], high.estimand.means["total"])
    assert repr(loaded) == repr(high)


def test_a_pilot_carries_over():
    pilot = harbor_rows(200, effects=(8, 0), seed=3)
    result = bt.transport(
        harbor_fit(), ridge(), pilot=pilot, unmeasured=bt.Prior("Normal", sigma=2)
    )
    less, more = (bt.individual_effect(result, {"prep": p}).effect() for p in ("less", "more"))
    np.testing.assert_allclose(0.7 * less + 0.3 * more, result.effect())


def test_a_component_applies_only_where_it_says():
    rows = pd.DataFrame({"prep": ["less", "more"] * 10, "town": ["a"] * 10 + ["b"] * 10})
    penalty = bt.Unmeasured("travel", -3, where="town == 'b'")
    result = bt.transport(harbor_fit(), bt.Target.from_rows(rows), unmeasured=penalty)
    found = [
        float(bt.individual_effect(result, {"prep": "less", "town": t}).effect().mean())
        for t in "ab"
    ]
    assert found == pytest.approx([10, 7], abs=0.03)
    with pytest.raises(bt.BayesTransportError, match="lacks 'town'"):
        bt.individual_effect(result, {"prep": "less"})


def test_only_what_the_diagram_shares_may_be_left_out():
    trial = bt.Trial(mixed.trial_rows(), outcome="stroke", treatment="drug")
    diagram = "S -> age -> stroke; sex -> stroke; drug -> stroke"
    fit = bt.fit(bt.Model(trial, diagram=diagram), seed=1, draws=250)
    result = bt.transport(
        fit, bt.Target.from_rows(mixed.people(100, 1)), baseline=bt.Baseline(mean=0.3)
    )
    either, *both = (
        float(bt.individual_effect(result, {"age": 60, "sex": sex}).effect().mean())
        for sex in (None, "F", "M")
    )
    assert either == pytest.approx(np.mean(both), abs=0.01)
    with pytest.raises(bt.BayesTransportError, match="lacks 'age'"):
        bt.individual_effect(result, {"sex": "F"})
    with pytest.raises(bt.BayesTransportError, match="nobody like"):
        bt.individual_effect(result, {"age": 140, "sex": "F"})


def test_ordinary_people_are_supported_however_many_columns_describe_them():
    rng, columns = np.random.default_rng(0), list("abcdefgh")
    rows = pd.DataFrame(rng.normal(size=(500, 9)), columns=[*columns, "y"]).assign(
        t=np.arange(500) % 2
    )
    fit = bt.fit(
        bt.Model(bt.Trial(rows, outcome="y", treatment="t"), modifiers=columns), seed=1, draws=100
    )
    target = pd.DataFrame(rng.normal(size=(200, 8)), columns=columns)
    result = bt.transport(fit, bt.Target.from_rows(target), unsupported="extrapolate")
    people = [bt.individual_effect(result, row) for _, row in target.head(20).iterrows()]
    assert sum(person.support.unsupported_share for person in people) <= 1
