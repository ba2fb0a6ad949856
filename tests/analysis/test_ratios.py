"""A ratio is headlined by its median, so that the reverse comparison is its reciprocal."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest

import bayestransport as bt

FORWARD = {"scale": "odds_ratio", "arm": "A", "versus": "B"}
REVERSE = {"scale": "odds_ratio", "arm": "B", "versus": "A"}


@pytest.fixture(scope="module")
def result():
    """Studies that disagree so much that the mean ratio is above 1 in both directions."""
    table = pd.DataFrame({"s": range(6), "y": [-1.2, 0.9, -0.8, 1.1, -0.3, 0.1], "se": 0.25})
    names = {"estimate": "y", "se": "se", "study": "s", "arm": "A", "versus": "B"}
    fit = bt.fit(bt.Model(bt.PublishedEffects(table, scale="log_odds_ratio", **names)), seed=1)
    return bt.transport(fit, bt.Target.from_rows({"x": [0, 1]}))


@pytest.mark.parametrize(
    "ask",
    [
        bt.Result.summary,
        lambda result, **asked: bt.compare({"one": result, "two": result}, **asked),
        lambda result, **asked: bt.effect_by(result, "x", **asked).drop(
            columns=["share", "supported"]
        ),
        lambda result, **asked: bt.prior_sensitivity(result, unmeasured=[0.1], **asked),
        lambda result, **asked: bt.decide(result, threshold=1, better="lower", **asked)[:1],
    ],
    ids=["summary", "compare", "effect_by", "prior_sensitivity", "decide"],
)
def test_the_leading_column_is_reciprocal(result, ask):
    one, other = (ask(result, **asked).iloc[:, 0].to_numpy() for asked in (FORWARD, REVERSE))
    np.testing.assert_allclose(one * other, 1, rtol=1e-4)


@pytest.mark.parametrize("asked", [FORWARD, REVERSE])
def test_the_report_and_the_plot_give_the_median(result, asked, tmp_path):
    draws = result.effect(**asked).to_numpy()
    assert draws.mean() > 1.2 * np.median(draws)
    bt.write_report(result, tmp_path / "report.md", sensitivity=False, **asked)
    said = (tmp_path / "report.md").read_text(encoding="utf-8").split("is estimated at ")[1]
    assert float(said.split()[0]) == pytest.approx(np.median(draws), abs=0.05)
    ax = bt.plot_effects(result, ax=matplotlib.figure.Figure().add_subplot(), **asked)
    (mark,) = (line for line in ax.lines if line.get_label() == "_total")
    assert mark.get_xdata()[0] == pytest.approx(np.median(draws))
