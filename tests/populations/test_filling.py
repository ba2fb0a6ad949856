import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayestransport as bt
from bayestransport.core.errors import BayesTransportError
from bayestransport.populations.imputation.filler import Filler


def factor(codes, levels="ab"):
    return pd.Categorical.from_codes(np.asarray(codes, dtype=int), list(levels))


def learn(donors, columns, given, weights=None, counts=None, seed=1, **options):
    ones = np.ones(len(donors))
    weights, counts = (ones if each is None else each for each in (weights, counts))
    options |= {"seed": seed, "are_absent": donors.notna().all(axis=None)}
    return Filler(donors, weights, counts, columns=columns, given=given, **options)


def expand(filler, frame, most=4096):
    return filler.expand(frame, np.ones(len(frame)), most)


def posterior(filler, frame, function):
    """The mean of a function in the filled frame, and its replicates."""
    points, _, fraction = expand(filler, frame)
    values = np.asarray(function(points), dtype=float)
    shares = filler.tilt(points) * fraction
    return fraction @ values / len(frame), shares @ values / shares.sum(axis=1)


@pytest.mark.parametrize("scale", [1, 5000])
def test_full_cells_give_their_own_shares_and_errors_whatever_the_weights_scale(scale):
    counts = np.array([300.0, 500, 200, 60, 420, 120])
    donors = pd.DataFrame({"g": factor([0, 0, 0, 1, 1, 1]), "y": factor([0, 1, 2] * 2, "uvw")})
    filler = learn(donors, ["y"], ["g"], scale * counts, counts, replicates=4000)
    points, parent, fraction = expand(filler, pd.DataFrame({"g": factor([0, 1])}))
    assert points.y.tolist() == [*"uvwuvw"]
    people = np.array([1000, 600])[parent]
    assert fraction == pytest.approx(counts / people, abs=1e-3)
    drawn = filler.tilt(points) * fraction
    assert drawn.mean(axis=0) == pytest.approx(fraction)
    assert drawn.std(axis=0) == pytest.approx(np.sqrt(fraction * (1 - fraction) / people), rel=0.07)


def test_a_skewed_number_with_zeros_keeps_each_cells_mean_zeros_and_error():
    rng = np.random.default_rng(2)
    cell = rng.integers(0, 4, 8000)
    y = rng.lognormal(cell / 2) * (rng.random(8000) < 0.7)
    filler = learn(pd.DataFrame({"g": factor(cell, "abcd"), "y": y}), ["y"], ["g"])
    for index in range(4):
        own, frame = y[cell == index], pd.DataFrame({"g": factor([index], "abcd")})
        for function in (lambda y: y, lambda y: y == 0):
            mean, replicates = posterior(filler, frame, lambda p, f=function: f(p.y))
            error = function(own).std() / np.sqrt(len(own))
            assert mean == pytest.approx(function(own).mean(), abs=error)
            assert replicates.std() == pytest.approx(error, rel=0.25)


def simulate(kind, rng, n, shift):
    g = rng.random(n) < 0.3 + 0.4 * shift
    x, noise = rng.normal(0.8 * shift, 1 - 0.2 * shift, n), rng.normal(size=n)
    frame = pd.DataFrame({"g": factor(g), "x": x})
    if kind == "sparse":
        a, b = rng.binomial(5, 0.4 + 0.2 * shift, n), rng.integers(0, 8, n)
        frame = frame.assign(x=factor(a, "abcdef"), b=factor(b, "abcdefgh"))
        return frame.assign(y=0.3 * a + 0.1 * b + 0.5 * g * (a > 2) + noise - 1)
    outcomes = {
        "curved": x**2 / 2 + np.sin(2 * x) + g * x + noise * (1 + g / 2),
        "skewed": np.exp(0.4 * x + 0.3 * g + 0.6 * noise),
        "binary": 1.0 * (rng.random(n) < expit(x**2 / 2 + g * x - 1)),
    }
    return frame.assign(y=outcomes[kind])


@pytest.mark.parametrize("kind", ["curved", "skewed", "binary", "sparse"])
def test_a_shifted_target_is_filled_with_little_bias_and_honest_intervals(kind):
    rng = np.random.default_rng(4)
    population = simulate(kind, rng, 200_000, 1)
    runs, errors, spreads = 120, [], []
    for seed in range(runs):
        target = simulate(kind, rng, 300, 1).drop(columns="y")
        donors = simulate(kind, rng, 400, 0)
        filler = learn(donors, ["y"], list(target), seed=seed, replicates=100)
        points, parent, fraction = expand(filler, target, 1200)
        shares = filler.tilt(points) * fraction * rng.exponential(size=(100, 300))[:, parent]
        means = shares @ np.column_stack([points.y, expit(2 * points.y - 3)])
        means /= shares.sum(axis=1, keepdims=True)
        errors.append(
            means.mean(axis=0) - [population.y.mean(), expit(2 * population.y - 3).mean()]
        )
        spreads.append(means.std(axis=0))
    errors, spreads = np.array(errors), np.array(spreads)
    # Smoothing leaves a little bias; beyond that, allow three Monte Carlo standard errors.
    assert (np.abs(errors.mean(axis=0)) < (0.25 + 3 / np.sqrt(runs)) * errors.std(axis=0)).all()
    assert (np.mean(np.abs(errors) < 1.96 * spreads, axis=0) > 0.94 - 3 * 0.022).all()
    widths = spreads.mean(axis=0) / errors.std(axis=0)
    assert ((widths > 0.75) & (widths < 1.25)).all()


@pytest.fixture(scope="module")
def holed():
    rng = np.random.default_rng(5)
    n = 20_000
    x = rng.normal(size=n)
    g = rng.random(n) < expit(x)
    age = np.round(50 + 5 * x + 6 * g + rng.normal(0, 4, n))
    whole = pd.DataFrame({"x": x, "g": factor(g), "age": age, "dose": rng.gamma(2, age / 50)})
    blanks = {name: whole[name].mask(rng.random(n) < expit(x - 1)) for name in ("g", "age", "dose")}
    frame = whole.assign(**blanks, note="kept")
    return whole, frame, learn(frame, list(blanks), ["x"])


def test_any_pattern_of_blanks_is_completed_and_known_values_are_kept(holed):
    whole, frame, filler = holed
    done = expand(filler, frame, most=1)[0]
    assert not done.isna().any(axis=None)
    pd.testing.assert_frame_equal(done[frame.columns].mask(frame.isna()), frame)
    assert (done.age % 1 == 0).all()
    assert (done.dose > 0).all()
    assert frame.age.mean() < whole.age.mean() - 1
    for function in (lambda f: f.age, lambda f: f.age * (f.g == "b"), lambda f: f.age * f.dose):
        truth = function(whole)
        assert function(done).mean() == pytest.approx(truth.mean(), abs=4 * truth.sem())


def test_expansion_conserves_rows_and_tilts_only_filled_ones(holed):
    _, frame, filler = holed
    frame = frame.iloc[:200]
    points, parent, fraction = expand(filler, frame)
    assert len(points) < 8000
    assert np.bincount(parent, fraction) == pytest.approx(np.ones(200))
    complete = frame.notna().all(axis=1).to_numpy()[parent]
    tilts = filler.tilt(points)
    assert (fraction[complete] == 1).all()
    assert (tilts[:, complete] == 1).all()
    assert np.abs(tilts.mean(axis=0) - 1).mean() < 0.01
    assert filler.tilt(points.iloc[::-7]) == pytest.approx(tilts[:, ::-7])


def test_rows_blank_throughout_take_the_joint_distribution():
    pairs = [(0, 0)] * 500 + [(1, 1)] * 300 + [(0, 1), (1, 0)] * 100 + [(-1, -1)]
    frame = pd.DataFrame(dict(zip("uv", map(factor, np.transpose(pairs)), strict=True)))
    points, _, fraction = expand(learn(frame, ["u", "v"], []), frame.tail(1))
    shares = pd.Series(fraction).groupby([points.u, points.v]).sum()
    assert shares.to_numpy() == pytest.approx([0.5, 0.1, 0.1, 0.3], abs=3 * 0.5 / 2048**0.5)


def test_a_level_without_donors_is_more_uncertain():
    rng = np.random.default_rng(8)
    donors = pd.DataFrame({"g": factor(rng.integers(0, 2, 500)), "y": rng.normal(size=500)})
    filler = learn(donors, ["y"], ["g"])
    seen, unseen = (
        posterior(filler, pd.DataFrame({"g": factor([code], "abc")}), lambda p: p.y)[1].std()
        for code in (0, 2)
    )
    assert unseen > 5 * seen


@pytest.mark.parametrize("values", [[3.0], [3.0, 3.0], [1.0, 2.5], [1.0, 2.5, 7.0], [0, 0, 0.5, 9]])
def test_very_few_donors_still_give_finite_answers(values):
    donors = pd.DataFrame({"x": np.arange(len(values), dtype=float), "y": values})
    filler = learn(donors, ["y"], ["x"])
    mean, replicates = posterior(filler, pd.DataFrame({"x": [0.5, 1.0]}), lambda p: p.y)
    assert min(values) <= mean <= max(values)
    assert (replicates.std() > 0.1) == (len(set(values)) > 1)


def test_a_column_with_nothing_in_it_is_refused():
    with pytest.raises(BayesTransportError, match="'y' is blank in every row"):
        learn(pd.DataFrame({"x": [1.0, 2.0], "y": [np.nan, np.nan]}), ["y"], ["x"])


def test_many_patterns_of_blanks_keep_the_columns_related():
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 8))).add_prefix("x")
    frame = whole.mask(rng.random(whole.shape) < 0.25)
    done = expand(learn(frame, list(frame), []), frame, most=1)[0][list(frame)]
    filled = done[frame.isna().sum(axis=1) > 2]
    # Left unrelated, these rows' correlations would average under 0.2.
    assert filled.corr().to_numpy()[np.triu_indices(8, 1)].mean() == pytest.approx(0.5, abs=0.06)


def test_missing_shift_moves_the_blanks_alone_by_what_it_says():
    rng = np.random.default_rng(9)
    x, g = rng.normal(size=2000), rng.choice(["no", "yes"], 2000)
    trial = pd.DataFrame(
        {"x": 2 * x, "g": g, "y": 2 * x + (g == "yes") + rng.normal(0, 0.01, 2000)}
    )
    source = bt.Trial(trial, outcome="y", treatment=None)
    fit = bt.fit(bt.Model(source, prognostic=["x", "g"], flexible=False), seed=1, draws=200)
    rows = pd.DataFrame({"x": x, "g": g})
    rows.loc[:499, "x"], rows.loc[500:899, "g"] = np.nan, None

    def mean(shift):
        with pytest.warns(bt.BayesTransportWarning, match="missing_shift" if shift else "blanks"):
            result = bt.transport(fit, bt.Target.from_rows(rows, missing_shift=shift))
        return result.estimand.at_mean_shares.mean()

    plain, share = mean(None), (rows.g.dropna() == "yes").mean()
    assert mean({"x": 0.8}) - plain == pytest.approx(0.25 * 0.8, abs=0.002)
    tilted = 3 * share / (1 + 2 * share)
    assert mean({"g": {"yes": 3}}) - plain == pytest.approx(0.2 * (tilted - share), abs=0.004)
    for shift, message in [
        ({"g": 1}, "holds categories"),
        ({"x": {1: 2}}, "is a measurement"),
        ({"g": {"sometimes": 2}}, "sometimes"),
        ({"g": {"yes": -1}}, "odds ratio above 0"),
        ({"z": 1}, "'z'"),
    ]:
        with pytest.raises(BayesTransportError, match=message):
            bt.transport(fit, bt.Target.from_rows(rows, missing_shift=shift))
