import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bayestransport.core.errors import BayesTransportError
from bayestransport.populations.imputation.filler import Filler


def factor(codes, levels="ab"):
    return pd.Categorical.from_codes(np.asarray(codes, dtype=int), list(levels))


def posterior(filler, frame, function, most=4096):
    """The mean of a function in the filled frame, and its replicates."""
    points, _, fraction = filler.expand(frame, most=most)
    values = np.asarray(function(points), dtype=float)
    shares = filler.tilt(points) * fraction
    return fraction @ values / len(frame), shares @ values / shares.sum(axis=1)


@pytest.mark.parametrize("scale", [1, 5000])
def test_full_cells_give_the_saturated_dirichlet_whatever_the_weights_scale(scale):
    counts = np.array([30.0, 50, 20, 0, 45, 15])
    donors = pd.DataFrame({"g": factor([0, 0, 0, 1, 1, 1]), "y": factor([0, 1, 2] * 2, "uvw")})
    filler = Filler.learn(
        donors,
        scale * counts,
        donor_counts=counts,
        columns=["y"],
        given=["g"],
        seed=1,
        replicates=4000,
    )
    points, parent, fraction = filler.expand(pd.DataFrame({"g": factor([0, 1])}))
    assert points.y.tolist() == ["u", "v", "w", "v", "w"]
    assert fraction == pytest.approx([0.3, 0.5, 0.2, 0.75, 0.25])
    drawn = filler.tilt(points) * fraction
    people = np.array([100, 60])[parent]
    assert drawn.mean(axis=0) == pytest.approx(fraction, abs=1e-3)
    assert drawn.std(axis=0) == pytest.approx(
        np.sqrt(fraction * (1 - fraction) / (people + 1)), rel=0.07
    )


def test_a_small_table_gets_its_cells_own_numbers_without_monte_carlo_error():
    rng = np.random.default_rng(2)
    cell = rng.integers(0, 4, 8000)
    y = rng.lognormal(cell / 2) * (rng.random(8000) < 0.7)
    donors = pd.DataFrame({"g": factor(cell, "abcd"), "y": y})
    filler = Filler.learn(donors, columns=["y"], given=["g"], seed=3, replicates=1000)
    points, parent, fraction = filler.expand(pd.DataFrame({"g": factor(range(4), "abcd")}))
    tilts = filler.tilt(points)
    for index in range(4):
        own, rows = y[cell == index], parent == index
        values, shares = points.y[rows].to_numpy(), fraction[rows]
        assert shares @ values == pytest.approx(own.mean(), rel=1e-6)
        assert shares @ (values == 0) == pytest.approx(np.mean(own == 0), abs=0.002)
        means = tilts[:, rows] @ (shares * values) / (tilts[:, rows] @ shares)
        assert means.std() == pytest.approx(own.std() / np.sqrt(len(own)), rel=0.15)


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
        filler = Filler.learn(donors, columns=["y"], given=list(target), seed=seed, replicates=100)
        points, parent, fraction = filler.expand(target, most=1200)
        shares = filler.tilt(points) * fraction * rng.exponential(size=(100, 300))[:, parent]
        means = shares @ np.column_stack([points.y, expit(2 * points.y - 3)])
        means /= shares.sum(axis=1, keepdims=True)
        errors.append(
            means.mean(axis=0) - [population.y.mean(), expit(2 * population.y - 3).mean()]
        )
        spreads.append(means.std(axis=0))
    errors, spreads = np.array(errors), np.array(spreads)
    # Smoothing leaves up to half a standard error of bias; beyond that, allow three Monte Carlo
    # standard errors.
    assert (np.abs(errors.mean(axis=0)) < (0.5 + 3 / np.sqrt(runs)) * errors.std(axis=0)).all()
    assert (np.mean(np.abs(errors) < 1.96 * spreads, axis=0) > 0.94 - 3 * 0.022).all()
    # Sparse cells allow for peculiarities of their own, of which this truth has none.
    widths = spreads.mean(axis=0) / errors.std(axis=0)
    assert ((widths > 0.75) & (widths < (1.7 if kind == "sparse" else 1.25))).all()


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
    return whole, frame, Filler.learn(frame, columns=list(blanks), given=["x"], seed=6)


def test_any_pattern_of_blanks_is_completed_and_known_values_are_kept(holed):
    whole, frame, filler = holed
    done = filler.complete(frame, np.random.default_rng(7))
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
    points, parent, fraction = filler.expand(frame)
    assert len(points) < 8000
    assert np.bincount(parent, fraction) == pytest.approx(np.ones(200))
    complete = frame.notna().all(axis=1).to_numpy()[parent]
    tilts = filler.tilt(points)
    assert (fraction[complete] == 1).all()
    assert (tilts[:, complete] == 1).all()
    assert np.abs(tilts.mean(axis=0) - 1).mean() < 0.01
    assert filler.tilt(points.iloc[::-7]) == pytest.approx(tilts[:, ::-7])


def test_rows_blank_throughout_take_the_joint_distribution():
    pairs = [(0, 0)] * 60 + [(1, 1)] * 40 + [(-1, -1)]
    frame = pd.DataFrame(
        {name: factor(codes) for name, codes in zip("uv", zip(*pairs, strict=True), strict=True)}
    )
    points, _, fraction = Filler.learn(frame, columns=["u", "v"], given=[], seed=1).expand(
        frame.tail(1)
    )
    assert (points.u == points.v).all()
    assert fraction == pytest.approx([0.6, 0.4])


def test_a_level_without_donors_is_more_uncertain():
    rng = np.random.default_rng(8)
    donors = pd.DataFrame({"g": factor(rng.integers(0, 2, 500)), "y": rng.normal(size=500)})
    filler = Filler.learn(donors, columns=["y"], given=["g"], seed=1)
    seen, unseen = (
        posterior(filler, pd.DataFrame({"g": factor([code], "abc")}), lambda p: p.y)[1].std()
        for code in (0, 2)
    )
    assert unseen > 5 * seen


@pytest.mark.parametrize("values", [[3.0], [3.0, 3.0], [1.0, 2.5], [1.0, 2.5, 7.0], [0, 0, 0.5, 9]])
def test_very_few_donors_still_give_finite_answers(values):
    donors = pd.DataFrame({"x": np.arange(len(values), dtype=float), "y": values})
    filler = Filler.learn(donors, columns=["y"], given=["x"], seed=1)
    mean, replicates = posterior(filler, pd.DataFrame({"x": [0.5, 1.0]}), lambda p: p.y)
    assert min(values) <= mean <= max(values)
    assert (replicates.std() > 0.1) == (len(set(values)) > 1)


def test_what_cannot_be_filled_is_refused():
    frame = pd.DataFrame({"x": [1.0, np.nan], "y": [np.nan, np.nan], "z": [1.0, 2.0]})
    with pytest.raises(BayesTransportError, match="'y' is blank in every row"):
        Filler.learn(frame, columns=["y"], given=[])
    with pytest.raises(BayesTransportError, match="donor_weights"):
        Filler.learn(frame, [1, -1], columns=["x"], given=[])
    filler = Filler.learn(frame, columns=["z"], given=["x"])
    with pytest.raises(BayesTransportError, match="'x' have blanks"):
        filler.expand(frame)
    with pytest.raises(BayesTransportError, match="Pass rows from"):
        filler.tilt(frame)


def test_a_sketch_fills_rare_patterns_and_keeps_the_columns_related():
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 8))).add_prefix("x")
    frame = whole.mask(rng.random(whole.shape) < 0.25)
    sketch = Filler.learn(frame, columns=list(frame), given=[], seed=1).sketch(frame, rng)
    assert sketch.where(frame.notna()).equals(frame)
    assert len(sketch.isna().drop_duplicates()) <= 16
    filled = sketch[frame.isna().sum(axis=1) > 2].dropna()
    # Left unrelated, these rows' correlations would average under 0.2.
    assert filled.corr().to_numpy()[np.triu_indices(8, 1)].mean() == pytest.approx(0.5, abs=0.06)
