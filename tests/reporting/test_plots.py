import warnings
from itertools import pairwise

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import bayestransport as bt
from tests.harbor import ridge
from tests.reporting import kinds


def tipping(result):
    return bt.tipping_point(result, threshold=1, arm=result.fit.description.arms[1])


def held_out():
    """79 studies, laid out as `leave_one_study_out` does."""
    five = bt.leave_one_study_out(kinds.published().fit)
    table = five.iloc[np.resize(np.arange(5), 79)]
    return table.set_axis([f"{kinds.MATH} school {k}" for k in range(79)])


def thirty_covariates():
    rng, names = (
        np.random.default_rng(0),
        [f"a rather long name for covariate {k}" for k in range(30)],
    )
    rows = pd.DataFrame(rng.normal(size=(600, 30)), columns=names)
    trial = bt.Trial(rows.assign(y=rng.normal(size=600)), outcome="y", treatment=None)
    with warnings.catch_warnings(action="ignore", category=bt.BayesTransportWarning):
        target = bt.Target.from_rows(0.7 * rows[:200])
        return bt.transport(
            kinds.fitted(trial, prognostic=names), target, unsupported="extrapolate"
        )


PLOTS = {
    "effects": (bt.plot_effects, kinds.awkward),
    "subgroups": (bt.plot_subgroups, kinds.awkward),
    "modifiers": (bt.plot_modifiers, kinds.awkward),
    "mix of shares": (bt.plot_mix, kinds.awkward),
    "mix of numbers": (bt.plot_mix, thirty_covariates),
    "overlap": (bt.plot_overlap, kinds.awkward),
    "weights": (bt.plot_weights, kinds.binary),
    "uncertainty": (bt.plot_uncertainty, kinds.awkward),
    "tipping": (bt.plot_tipping, lambda: tipping(kinds.awkward())),
    "contour": (bt.plot_tipping_contour, lambda: tipping(kinds.awkward())),
    "sensitivity": (
        bt.plot_sensitivity,
        lambda: bt.prior_sensitivity(kinds.awkward(), unmeasured={kinds.MATH: 1}, progress=False),
    ),
    "survival": (bt.plot_survival, kinds.survival),
    "held out": (bt.plot_held_out, held_out),
    "calibration": (bt.plot_calibration, kinds.prediction),
    "drift": (bt.plot_drift, kinds.prediction),
}


@pytest.fixture(autouse=True)
def no_figures_left():
    yield
    pyplot.close("all")


def limits(ax, kind):
    (lines,) = (c for c in ax.collections if c.get_label() == f"_{kind}")
    return np.array([segment[:, 0] for segment in lines.get_segments()])


@pytest.mark.parametrize("name", PLOTS)
def test_nothing_is_clipped_or_overlaps(name):
    plot, make = PLOTS[name]
    thing, _ = make(), matplotlib.get_backend()
    before = dict(matplotlib.rcParams)
    ax = plot(thing)
    ax.figure.draw_without_rendering()  # mathtext would fail here on the awkward labels
    assert dict(matplotlib.rcParams) == before
    assert ax.get_xlabel()
    drawn, page = ax.get_tightbbox(), ax.figure.bbox.padded(1)
    assert page.contains(*drawn.min)
    assert page.contains(*drawn.max)
    assert ax.bbox.width > 0.4 * page.width
    for ticks in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [tick.get_window_extent() for tick in ticks]
        assert not any(one.overlaps(two) for one, two in pairwise(boxes))


@pytest.mark.parametrize("name", PLOTS)
def test_a_wrong_thing_is_refused_before_any_figure_is_made(name):
    with pytest.raises(bt.BayesTransportError):
        PLOTS[name][0](pd.DataFrame({"a": [1]}))
    assert not pyplot.get_fignums()


def test_effects_are_drawn_where_they_are_on_the_callers_axes():
    result, ax = kinds.harbor(), Figure(figsize=(5, 5)).add_subplot()
    assert bt.plot_effects(result, probability=0.8, ax=ax) is ax
    assert list(ax.figure.get_size_inches()) == [5, 5]
    assert not pyplot.get_fignums()
    for kind in ("statistical", "total"):
        expected = np.quantile(result.effect(uncertainty=kind), [0.1, 0.9])
        assert limits(ax, kind)[0] == pytest.approx(expected)


def test_several_targets_share_the_trials_row():
    results = {"Survey": kinds.harbor(), "Census": bt.transport(kinds.harbor().fit, ridge())}
    ax = bt.plot_effects(results, scale="ratio")
    assert [t.get_text() for t in ax.get_yticklabels()] == ["Harbor (trial)", "Survey", "Census"]
    assert ax.get_xscale() == "log"
    with pytest.raises(bt.BayesTransportError, match="One axis"):
        bt.plot_effects({"a": kinds.harbor(), "b": kinds.binary()})


def test_subgroups_pair_the_trials_estimates_with_the_targets():
    ax = bt.plot_subgroups(kinds.harbor())
    assert limits(ax, "raw").mean(axis=1) == pytest.approx([10, 2])
    assert limits(ax, "total").mean(axis=1) == pytest.approx([9, 1], abs=0.2)
    ax = bt.plot_subgroups(kinds.binary(), "age")
    assert len(limits(ax, "raw")) == len(limits(ax, "total")) == 4
    ax = bt.plot_subgroups(bt.effect_by(kinds.binary(), "sex", scale="odds_ratio"))
    assert (ax.get_xscale(), len(limits(ax, "total"))) == ("log", 2)


def test_a_held_out_ratios_bar_is_one_standard_error_of_its_log():
    table = bt.leave_one_study_out(kinds.published().fit, studies=["A"])
    bars = limits(bt.plot_held_out(table), "observed")
    np.testing.assert_allclose(np.log(bars), [[-0.5 - 0.2, -0.5 + 0.2]])


def test_the_contours_edge_is_where_gap_times_interaction_is_the_tipping_point():
    point = bt.tipping_point(kinds.harbor(), threshold=5)
    (edge,) = bt.plot_tipping_contour(point).collections[-1].get_paths()
    assert edge.vertices.prod(axis=1) == pytest.approx(point.delta, rel=1e-3)
