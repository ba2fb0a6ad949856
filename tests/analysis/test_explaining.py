import numpy as np
import pytest

import bayestransport as bt
from bayestransport.analysis.explain_shift import shift_draws
from tests.analysis import mixed
from tests.harbor import harbor_fit, harbor_rows, ridge

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")


def test_harbor_gap_is_all_preparation():
    table = bt.explain_shift(bt.transport(harbor_fit(), ridge(), unmeasured=-3))
    assert table["mean"].droplevel(0).to_dict() == pytest.approx({"prep": 4, "delta": -3}, abs=0.02)


@pytest.mark.parametrize("scale", ["difference", "log_ratio", "log_odds_ratio"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"baseline": bt.Baseline(events=20, n=200)},
        {"unsupported": "restrict"},
        {"unsupported": 0.0},
    ],
)
def test_parts_sum_to_the_gap_in_every_draw(scale, options):
    rows = mixed.people(300, 1, age=56, female=0.8)
    rows.loc[:20, "age"] = 130
    result = bt.transport(mixed.fitted(), bt.Target.from_rows(rows), **options)
    gap = result.effect(scale) - result.effect(scale, population="trial")
    (parts,) = shift_draws(result.estimand, scale).values()
    np.testing.assert_allclose(sum(parts.values()), gap.to_numpy().ravel(), atol=1e-7)
    assert (("target", "baseline") in parts) == ("baseline" in options)


def test_only_the_covariate_that_moved_is_blamed():
    rows = mixed.trial_rows(1500)
    older = rows[["age", "sex", "marker"]].assign(age=rows["age"] + 6, n=1)
    target = bt.Target.from_shares(older.assign(n=1 / len(older)), share="n")
    parts = bt.explain_shift(bt.transport(mixed.fitted(rows), target, unmeasured=None))[
        "mean"
    ].droplevel(0)
    assert parts[["sex", "marker"]].abs().max() < 1e-9
    assert parts["age"] == pytest.approx(parts.sum(), rel=0.05)


def test_an_interaction_is_shared_as_shapley_would():
    import itertools

    import pandas as pd

    rng = np.random.default_rng(0)
    rows = pd.DataFrame(list(itertools.product([0, 1], repeat=3)) * 200, columns=["a", "b", "t"])
    rows["y"] = rows["t"] * 10 * rows["a"] * rows["b"] + rng.normal(0, 0.05, len(rows))
    fit = bt.fit(bt.Model(bt.Trial(rows, outcome="y", treatment="t"), modifiers="a:b"), seed=1)
    cells = pd.DataFrame(
        {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "p": np.outer([0.3, 0.7], [0.4, 0.6]).ravel()}
    )
    parts = bt.explain_shift(bt.transport(fit, bt.Target.from_shares(cells, share="p")))[
        "mean"
    ].droplevel(0)
    assert parts[["a", "b"]].tolist() == pytest.approx([10 * 0.2 * 0.55, 10 * 0.1 * 0.6], abs=0.02)


def test_a_pilots_news_is_put_down_to_delta():
    pilot = harbor_rows(200, effects=(8, 0), seed=3)
    result = bt.transport(
        harbor_fit(), ridge(), pilot=pilot, unmeasured=bt.Prior("Normal", sigma=2)
    )
    parts = bt.explain_shift(result)["mean"].droplevel(0)
    assert parts.to_dict() == pytest.approx(
        {"prep": 4, "pilot": 0, "baseline": 0, "delta": -2}, abs=0.1
    )
    assert parts.sum() == pytest.approx(
        float((result.effect() - result.effect(population="trial")).mean())
    )
