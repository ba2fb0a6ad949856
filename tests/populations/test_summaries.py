import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from bayestransport.core.errors import BayesTransportError
from bayestransport.evidence.reference import Reference
from bayestransport.populations.summaries.points import (
    Summaries,
    summarised_columns,
    summary_points,
)
from bayestransport.tables.columns import Covariate


def reference_of(frame):
    frame = frame.apply(lambda c: c.astype(float if c.dtype.kind in "iuf" else "category"))
    covariates = tuple(
        Covariate(name, None if column.dtype.kind == "f" else tuple(column.cat.categories))
        for name, column in frame.items()
    )
    counts = frame.value_counts(sort=False).loc[lambda c: c > 0]
    return Reference(
        covariates, counts.index.to_frame(index=False), counts.to_numpy(float)[:, None], ("all",)
    )


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(1)
    n = 3000
    age = np.round(rng.uniform(20, 60, n))
    sex = rng.choice(["F", "M"], n)
    smoker = rng.random(n) < 0.3
    return pd.DataFrame(
        {
            "age": age,
            "sex": sex,
            "pregnant": ((sex == "F") & (rng.random(n) < 0.2)).astype(int),
            "smoker": smoker,
            "packs": smoker * rng.gamma(2, age / 8),
            "crp": np.exp(rng.normal(age / 40, 0.7)),
            "z": rng.normal(age / 20 - 2, 1),
            "lines": rng.integers(1, 5, n),
            "region": rng.choice(["east", "north", "west"], n),
        }
    )


@pytest.fixture(scope="module")
def reference(trial):
    return reference_of(trial)


def points_for(mapping, reference, *, correlation=None, **options):
    return summary_points(Summaries.parse(mapping, correlation=correlation), reference, **options)


def mean_sd(values, weights):
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def correlation_of(made, a, b):
    covariance = np.cov(made.points[[a, b]].astype(float).T, aweights=made.weights)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def own(trial, names):
    return {
        name: {"mean": trial[name].mean(), "sd": trial[name].std(ddof=0)}
        if trial[name].dtype.kind in "if"
        else trial[name].value_counts(normalize=True).to_dict()
        for name in names
    }


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"mean": 5, "sd": 6, "min": 0, "max": 10}, "at most 5"),
        ({"mean": 12, "min": 0, "max": 10}, "outside its bounds"),
        ({"mean": 5, "sd": -1}, "negative"),
        ({"mean": 5, "sd": 1, "median": 7}, "too far"),
        ({"median": 5, "q1": 6}, "q1=6 above median=5"),
        ({"min": 1, "max": 2}, "Add a 'mean'"),
        ({"mean": 5, "sdd": 1}, "Did you mean 'sd'"),
        ({"meen": 5}, "shares that sum to 5|Did you mean 'mean'"),
        ({"a": 0.5, "b": 0.3}, "sum to 0.8"),
        ({"a": 70, "b": 30}, "percentages"),
        ({"a": 1.2, "b": -0.2}, "negative"),
        ({"a": 0.5, "A ": 0.5}, "twice"),
        ({"mean": float("nan")}, "not a finite number"),
        ("many", "not a finite number"),
        ((51, 3), "Name each figure"),
        ({}, "empty"),
    ],
)
def test_impossible_summaries_are_refused_at_once(value, message):
    with pytest.raises(BayesTransportError, match=message) as caught:
        Summaries.parse({"x": value}, argument="study")
    assert "study['x']" in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "number of people"),
        ({"correlation": {("a", "b"): 1.5}}, "not covariances"),
        ({"correlation": {("a", "d"): 0.5}}, "no summary"),
        ({"correlation": {("a", "b"): 0.9, ("b", "c"): 0.9, ("a", "c"): -0.9}}, "definite"),
        ({"correlation": np.eye(3)}, "cannot be read"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(BayesTransportError, match=message):
        Summaries.parse(dict.fromkeys("abc", 0.5), **options)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"sex": 0.4}, "each level's share"),
        ({"sex": {"male": 0.4, "female": 0.6}}, "'male', 'female'.*'F', 'M'"),
        ({"pregnant": 12}, "'12%'"),
        ({"smoker": 12}, "'12%'"),
        ({"I(lines > 2)": 50}, "'50%'"),
        ({"age": 40, "AGE": 41}, "same column"),
        ({"I(age > 30)": 0.2, "I(age > 40)": 0.6}, "No population"),
        ({"I(age > 70)": 0.2}, "needs a mean and SD"),
    ],
)
def test_summaries_that_do_not_suit_the_trial_are_refused(reference, mapping, message):
    with pytest.raises(BayesTransportError, match=message):
        points_for(mapping, reference)


def test_every_kind_of_summary_is_met(reference):
    mapping = {
        "Age": {"mean": 51.2, "sd": 7.5, "min": 30, "max": 75},
        "crp": {"median": 2, "q1": 1.2, "q3": 4.5},
        "z": {"mean": 1, "sd": 2, "median": 0.8},
        "smoker": "45%",
        "I(lines > 2)": 0.7,
        "region": {"East": 0.5, "north": 0.3, "south": 0.2},
        "height": 170,
    }
    made = points_for(mapping, reference)
    points, weights = made.points, made.weights
    assert list(points) == ["age", "smoker", "crp", "z", "lines", "region"]
    assert summarised_columns(Summaries.parse(mapping), reference.columns) == tuple(points)
    assert list(points.region.cat.categories) == ["east", "north", "west", "south"]
    assert len(points) <= 1024
    assert points.age.between(30, 75).all()
    assert (points.age % 1 == 0).all()
    assert weights.sum() == pytest.approx(1)
    assert mean_sd(points.age, weights) == pytest.approx((51.2, 7.5))
    assert mean_sd(points.z, weights) == pytest.approx((1, 2))
    met = [points.smoker.astype(bool), points.lines > 2, points.region == "south"]
    assert [weights @ rows for rows in met] == pytest.approx([0.45, 0.7, 0.2])
    for column, value, level in (("crp", 1.2, 0.25), ("crp", 4.5, 0.75), ("z", 0.8, 0.5)):
        assert weights @ (points[column] < value) <= level + 1e-6
        assert weights @ (points[column] <= value) >= level - 1e-6
    notes = " ".join(made.notes)
    assert "dependence between covariates is borrowed from the trial" in notes
    assert "'height'" in notes


def test_the_trials_own_summaries_give_back_the_trial(trial, reference):
    made = points_for(own(trial, trial), reference)
    points, weights = made.points, made.weights
    assert not ((points.sex == "M") & (points.pregnant == 1)).any()
    assert ((points.packs > 0) == points.smoker.astype(bool)).all()
    for name in ("age", "crp", "z", "packs", "lines"):
        slack = 1e-3 * trial[name].std()
        assert points[name].between(trial[name].min() - slack, trial[name].max() + slack).all()

    def risk(rows):
        return expit(0.05 * rows.age + 0.3 * rows.z - np.log(rows.crp) + 0.1 * rows.packs - 2)

    assert weights @ risk(points) == pytest.approx(risk(trial).mean(), abs=0.004)
    assert correlation_of(made, "age", "z") == pytest.approx(trial.age.corr(trial.z), abs=0.01)


def test_structural_zeros_survive_a_shift(reference):
    mapping = {"sex": {"F": 0.3, "M": 0.7}, "pregnant": 0.2, "smoker": 0.6}
    points = points_for(mapping | {"packs": {"mean": 9, "sd": 11}}, reference).points
    assert not ((points.sex == "M") & (points.pregnant == 1)).any()
    assert ((points.packs > 0) == points.smoker.astype(bool)).all()


def test_margins_that_the_trials_cells_cannot_give_open_new_ones(reference):
    made = points_for({"sex": {"F": 0.1, "M": 0.9}, "pregnant": 0.3}, reference)
    assert made.weights @ ((made.points.sex == "M") & (made.points.pregnant == 1)) >= 0.2
    assert "others were added" in " ".join(made.notes)


def test_a_cell_that_is_empty_by_chance_is_not_hidden():
    rows = pd.DataFrame({"a": [1] * 12 + [0] * 188, "b": [0] * 188 + [1] * 12})
    both = {}
    for share in (0.06, 0.45):
        made = points_for({"a": share, "b": share}, reference_of(rows))
        both[share] = made.weights @ (made.points.a * made.points.b)
    assert both[0.06] == 0
    assert 0.12 < both[0.45] < 0.45**2


def test_a_target_beyond_the_trial_is_placed_there(reference):
    made = points_for({"age": {"mean": 60, "sd": 10}}, reference)
    assert made.weights @ (made.points.age > 60) == pytest.approx(0.5, abs=0.07)
    made = points_for({"age": {"mean": 74, "sd": 6, "min": 65}, "lines": 6}, reference)
    assert made.points.age.min() >= 65
    assert made.weights @ made.points.lines == pytest.approx(6)
    assert "'lines' has no stated SD" in " ".join(made.notes)


def test_raking_keeps_the_trials_odds_ratio():
    rows = pd.DataFrame(
        [(0, 0)] * 40 + [(0, 1)] * 10 + [(1, 0)] * 20 + [(1, 1)] * 30, columns=["a", "b"]
    )
    made = points_for({"a": 0.8, "b": 0.3}, reference_of(rows))
    w = made.weights
    assert w[0] * w[3] / (w[1] * w[2]) == pytest.approx(6)


def test_without_a_trial_columns_are_independent_standard_families():
    mapping = {
        "x": {"mean": 1, "sd": 2},
        "cost": {"mean": 4, "sd": 3, "min": 0},
        "area": {"mean": 0.3, "sd": 0.2, "min": 0, "max": 1},
        "male": 0.6,
        "latitude": {"mean": 44.5, "sd": 0},
    }
    made = points_for(mapping, None)
    points, weights = made.points, made.weights
    assert "independent" in made.notes[0]
    assert (points.latitude == 44.5).all()
    exact = stats.norm(1, 2).expect(expit) * stats.gamma(16 / 9, scale=9 / 4).expect(np.sqrt)
    # Removing the lattice's correlations makes a product right, at some cost to a curved function.
    # The default's few points must still beat as many random ones seven times over.
    curved = expit(points.x) * np.sqrt(points.cost)
    assert abs(weights @ curved - exact) < mean_sd(curved, weights)[1] / len(points) ** 0.5 / 7
    more = points_for(mapping, None, size=4096)
    x, cost = more.points.x, more.points.cost
    assert more.weights @ (expit(x) * np.sqrt(cost)) == pytest.approx(exact, rel=0.001)
    assert more.weights @ (x * cost) == pytest.approx(4)
    assert weights @ points.area**3 == pytest.approx(stats.beta(1.275, 2.975).moment(3), rel=0.005)
    exact = points_for({"a": 0.2, "b": {"u": 0.3, "v": 0.7}}, None)
    assert exact.weights == pytest.approx([0.24, 0.56, 0.06, 0.14])
    with pytest.raises(BayesTransportError, match="without a spread"):
        points_for({"age": 51}, None)


def test_a_median_on_a_bound_puts_people_there():
    made = points_for({"days": {"mean": 3, "sd": 6, "median": 0, "min": 0}}, None)
    assert made.weights @ (made.points.days == 0) >= 0.5 - 1e-6
    assert mean_sd(made.points.days, made.weights) == pytest.approx((3, 6))


@pytest.mark.parametrize("with_trial", [True, False])
def test_given_correlations_are_met(reference, with_trial):
    mapping = {"age": {"mean": 50, "sd": 9}, "z": {"mean": 0, "sd": 1}, "pregnant": 0.3}
    pairs = {("age", "z"): -0.4, ("pregnant", "age"): -0.3}
    made = points_for(mapping, reference if with_trial else None, correlation=pairs)
    assert [correlation_of(made, *pair) for pair in pairs] == pytest.approx([-0.4, -0.3])
    made = points_for(mapping, reference, correlation="independent")
    assert correlation_of(made, "age", "z") == pytest.approx(0, abs=0.01)


def test_points_do_not_depend_on_the_order_of_rows_or_keys(trial, reference):
    mapping = {"age": {"mean": 45, "sd": 8}, "crp": 3, "smoker": 0.5}
    first = points_for(mapping, reference)
    other = reference_of(trial[trial.columns[::-1]])
    second = points_for(dict(reversed(mapping.items())), other, columns=list(first.points))
    pd.testing.assert_frame_equal(first.points, second.points)
    assert first.weights == pytest.approx(second.weights)


@pytest.mark.parametrize("seed", range(25))
def test_the_summaries_of_any_real_sample_can_be_met(trial, seed):
    rng = np.random.default_rng(seed)
    small = trial.sample(int(rng.choice([25, 200, 3000])), random_state=seed)
    lean = rng.normal(size=2) @ stats.zscore(trial[["age", "z"]]).T
    other = trial.sample(80, weights=np.exp(lean), replace=True, random_state=seed)
    other = other.assign(age=other.age + rng.integers(30), crp=other.crp ** rng.uniform(0.3, 2))
    mapping = own(other, rng.choice(trial.columns, 5, replace=False).tolist())
    numbers = [name for name in mapping if "mean" in mapping[name]]
    for name in numbers:
        for statistic in ("median", "min", "max"):
            if rng.random() < 0.4:
                mapping[name][statistic] = other[name].agg(statistic)
    made = points_for(mapping, reference_of(small), size=128)
    for name in numbers:
        stated = mapping[name]["mean"], mapping[name]["sd"]
        assert mean_sd(made.points[name], made.weights) == pytest.approx(stated, abs=1e-5)


def test_maicplus_odds_ratio_agrees_with_the_published_weighting(shared):
    from sklearn.linear_model import LogisticRegression

    rows = pd.read_csv(shared / "data/maicplus/ipd.csv")
    names = ["AGE", "SEX_MALE", "ECOG0", "SMOKE", "N_PR_THER"]
    mapping = {"AGE": {"mean": 51, "sd": 3.25}, "SEX_MALE": 0.49, "ECOG0": 0.35, "SMOKE": 58 / 300}
    for therapies in ({"I(N_PR_THER > 2)": 0.5}, {"N_PR_THER": {"median": 2}}):
        made = points_for(mapping | therapies, reference_of(rows[names]))
        odds = {}
        for arm, part in rows.groupby("ARM"):
            model = LogisticRegression(solver="newton-cholesky")
            risk = made.weights @ model.fit(part[names], part.RESPONSE).predict_proba(made.points)
            odds[arm] = risk[1] / risk[0]
        # Published: 1.233 (0.771 to 1.972), a standard error of 0.24 on the log scale.
        assert abs(np.log(odds["A"] / odds["C"] / 1.2332)) < 0.24


def test_psoriasis_summaries_are_met_and_few_points_suffice(shared):
    folder = shared / "data/plaque_psoriasis"
    numbers, flags = ["bsa", "weight", "durnpso"], ["prevsys", "psa"]
    rows = pd.read_csv(folder / "ipd.csv")[numbers + flags].dropna()
    reference = reference_of(rows)
    arms = pd.read_csv(folder / "agd.csv")
    arms = arms.assign(**{f"{name}_prop": arms[name] / 100 for name in flags})
    slopes = np.random.default_rng(0).normal(0, 0.25, (5, 20)) / rows.std().to_numpy()[:, None]
    for _, row in pd.concat([pd.read_csv(folder / "targets.csv"), arms]).iterrows():
        mapping = {name: {"mean": row[f"{name}_mean"], "sd": row[f"{name}_sd"]} for name in numbers}
        mapping |= {name: row[f"{name}_prop"] for name in flags}
        risks = []
        for size in (64, 10**6):
            made = points_for(mapping, reference, size=size)
            assert len(made.points) <= size
            for name in numbers:
                met = mean_sd(made.points[name], made.weights)
                assert met == pytest.approx(tuple(mapping[name].values()))
            assert made.weights @ made.points[flags].to_numpy() == pytest.approx(
                [mapping[f] for f in flags]
            )
            risks.append(
                made.weights @ stats.norm.cdf((made.points - rows.mean()).to_numpy() @ slopes)
            )
        # Under a tenth of the binomial standard error in an arm of 300.
        assert np.abs(risks[0] - risks[1]).max() < 0.002
