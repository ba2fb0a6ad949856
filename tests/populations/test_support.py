from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bayestransport.evidence.reference import Reference
from bayestransport.populations.population import Population
from bayestransport.populations.support.account import describe_support
from bayestransport.populations.support.informants import Informants
from bayestransport.populations.support.regions import (
    MISSING_IN_ARM,
    OUT_OF_RANGE,
    REMOTE,
    UNSEEN_LEVEL,
)
from bayestransport.populations.support.rule import learn_support
from bayestransport.tables.columns import Covariate


def assess(trial, target, *, arm=None, counts=None, shares=None, cells=(), columns=None):
    """The support, the reasons for the target's rows, and those for the trial's own."""
    trial, target = (pd.DataFrame(table).rename(columns=str) for table in (trial, target))
    covariates = []
    for name in trial:
        if trial[name].dtype.kind in "fiu":
            trial[name], target[name] = trial[name].astype(float), target[name].astype(float)
            covariates.append(Covariate(name))
        else:
            levels = sorted(set(trial[name]))
            unseen = sorted(set(target[name]) - set(levels))
            trial[name] = pd.Categorical(trial[name], levels)
            target[name] = pd.Categorical(target[name], levels + unseen)
            covariates.append(Covariate(name, tuple(levels)))
    if counts is None:
        counts = np.eye(2)[np.arange(len(trial)) % 2 if arm is None else np.asarray(arm, int)]
    reference = Reference(
        tuple(covariates),
        trial,
        np.asarray(counts, float),
        ("a", "b"),
        cells,
        published=(np.asarray(counts) % 1 > 0).any(axis=1),
    )
    size = len(target) if shares is None else None
    shares = np.full(len(target), 1 / len(target)) if shares is None else np.asarray(shares)
    columns = reference.columns if columns is None else columns
    rule = learn_support(Informants(reference), target, shares, columns=columns)
    reasons = rule.reasons(target)
    population = Population(target, SimpleNamespace(mean=shares), reasons, size=size)
    support = describe_support(Informants(reference), population, reasons, rule)
    assert support.unsupported["share"].sum() == pytest.approx(support.unsupported_share)
    return support, reasons, rule.reasons(trial)


def share(trial, target, **options):
    return assess(trial, target, **options)[0].unsupported_share


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_harbor_to_ridge():
    prep = {"prep": ["less", "more"]}
    support, _, _ = assess(prep, prep, counts=[[100, 100], [400, 400]], shares=[0.7, 0.3])
    assert support.unsupported_share == 0
    assert support.overlap == pytest.approx(0.8641, abs=5e-5)
    assert support.ess == pytest.approx(390.2, abs=0.05)
    less = support.balance.iloc[0]
    assert (less.trial, less.target) == pytest.approx((0.2, 0.7))
    assert less.standardized_difference == pytest.approx(0.5 / np.sqrt((0.16 + 0.21) / 2))
    assert support.scores[["trial", "target"]].sum().tolist() == pytest.approx([1, 1])
    assert support.concerns == ()


@pytest.mark.parametrize(
    ("day", "evening", "reason"), [("day", "<evening>", UNSEEN_LEVEL), (0, 1, OUT_OF_RANGE)]
)
def test_evening_learners(rng, day, evening, reason):
    trial = {"time": [day] * 500, "age": rng.normal(40, 5, 500)}
    target = {"time": [day, evening] * 250, "age": trial["age"]}
    support, reasons, _ = assess(trial, target)
    assert support.unsupported_share == pytest.approx(0.5)
    assert set(reasons) == {0, reason}
    assert support.overlap == pytest.approx(np.sqrt(0.5), abs=0.03)
    assert support.unsupported.who[0] in repr(support)
    assert "<evening>" not in support._repr_html_()


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize(("n", "d"), [(200, 1), (200, 10), (200, 30), (2000, 10), (20_000, 3)])
def test_the_trials_own_population_is_supported(rng, n, d, skewed):
    draw = rng.lognormal if skewed else rng.normal
    runs = [assess(draw(size=(n, d)), draw(size=(2000, d))) for _ in range(3)]
    assert np.mean([support.unsupported_share for support, _, _ in runs]) < max(8 / n, 0.002)
    assert max((own > 0).mean() for _, _, own in runs) < 0.001
    assert min(support.overlap for support, _, _ in runs) > 0.9


@pytest.mark.parametrize("n", [200, 5000])
def test_a_moderate_shift_stays_small(rng, n):
    shares = [share(rng.normal(size=(n, 10)), rng.normal(0.5, size=(2000, 10))) for _ in range(4)]
    assert np.mean(shares) < 0.08


def test_a_large_shift_spread_over_many_columns_is_remote(rng):
    assert share(rng.normal(size=(1000, 25)), rng.normal(1, size=(2000, 25))) > 0.8


def test_overlap_of_shifted_normals_is_bhattacharyyas(rng):
    support, _, _ = assess(rng.normal(size=(5000, 4)), rng.normal(0.5, size=(4000, 4)))
    assert support.overlap == pytest.approx(np.exp(-1 / 8), abs=0.02)


@pytest.mark.parametrize("m", [1, 1000])
def test_ages_the_trial_never_enrolled(rng, m):
    support, _, _ = assess({"age": rng.integers(20, 61, 300)}, {"age": np.linspace(65, 90, m)})
    assert support.unsupported_share == 1
    assert support.overlap == 0
    assert support.concerns


def test_a_range_that_one_arm_lacks(rng):
    ages = np.concatenate([rng.uniform(20, 50, 500), rng.uniform(20, 80, 500)])
    target = {"age": np.linspace(20, 80, 1000)}
    support, _, _ = assess({"age": ages}, target, arm=np.repeat([0, 1], 500))
    assert support.unsupported_share == pytest.approx(0.5, abs=0.02)
    assert "arm 'a'" in support.unsupported.why[0]


@pytest.mark.parametrize(
    "hole",
    [
        lambda x: np.abs(x[:, 0]) < 0.3,
        lambda x: np.hypot(x[:, 0], x[:, 1]) < 0.6,
        lambda x: (x[:, 0] > 0) & (x[:, 1] > 0),
        lambda x: np.abs(x[:, 0] - x[:, 1]) > 0.5,
        lambda x: (x[:, :3] > 0).all(axis=1),
    ],
    ids=["gap", "disc", "corner", "band", "cube"],
)
def test_holes_are_found(rng, hole):
    trial, target = rng.uniform(-1, 1, (3000, 5)), rng.uniform(-1, 1, (3000, 5))
    _, reasons, own = assess(trial[~hole(trial)], target)
    assert (reasons[hole(target)] == REMOTE).mean() > 0.75
    assert (reasons[~hole(target)] > 0).mean() < 0.05
    assert (own > 0).mean() < 0.01


def test_a_range_missing_within_one_level(rng):
    people = pd.DataFrame({"sex": rng.choice(["f", "m"], 3000), "age": rng.uniform(20, 80, 3000)})
    absent = (people.sex == "f") & (people.age > 50)
    support, reasons, _ = assess(people[~absent][:800], people)
    assert ((reasons > 0) == absent).mean() > 0.98
    assert "sex = f" in support.unsupported.who[0]


def test_a_range_missing_within_several_levels(rng):
    people = pd.DataFrame({"site": rng.choice(list("abcd"), 4000), "age": rng.uniform(0, 1, 4000)})
    absent = (people.site < "d") & (people.age > 0.5)
    _, reasons, _ = assess(people[~absent][:1200], people)
    assert ((reasons > 0) == absent).mean() > 0.98


def test_rounding_is_not_a_hole(rng):
    assert share(rng.integers(1, 6, (3000, 2)), rng.uniform(1, 5, (3000, 2))) == 0


@pytest.mark.parametrize(("cells", "reason"), [((), REMOTE), (("u", "v"), MISSING_IN_ARM)])
def test_an_empty_combination_of_levels(cells, reason):
    trial, target = {"u": list("aab"), "v": list("xyx")}, {"u": list("aabb"), "v": list("xyxy")}
    counts = [[180, 180], [10, 10], [10, 10]]
    support, reasons, _ = assess(trial, target, counts=counts, shares=[0.25] * 4, cells=cells)
    assert reasons.tolist() == [0, 0, 0, reason]
    assert support.unsupported.who.tolist() == ["u = b and v = y"]


def test_a_level_that_one_arm_lacks():
    levels = {"u": ["a", "b"]}
    _, reasons, _ = assess(levels, levels, counts=[[50, 50], [9, 0]])
    assert reasons.tolist() == [0, MISSING_IN_ARM]


def test_sparseness_over_many_factors_is_not_a_hole(rng):
    trial, target = (rng.integers(4, size=(n, 7)).astype(str) for n in (400, 3000))
    assert share(trial, target) < 0.02


@pytest.mark.parametrize("points", [64, 2048])
def test_an_arm_known_only_by_summary_points(rng, points):
    counts = np.zeros((300 + points, 2))
    counts[:300, 0], counts[300:, 1] = 1, 250 / points
    trial = rng.normal(size=(300 + points, 3))
    assert share(trial, rng.normal(size=(2000, 3)), counts=counts) < 0.03
    trial[300:, 0] = rng.uniform(-3, 0, points)
    assert share(trial, rng.normal(size=(2000, 3)), counts=counts) == pytest.approx(0.5, abs=0.07)


def test_units_names_and_order_change_nothing(rng):
    def people(n, shift):
        table = pd.DataFrame(rng.normal(shift, size=(n, 3)), columns=list("xyz"))
        return table.assign(g=rng.choice(list("abc"), n))

    def disguised(table):
        names = table.g.map({"a": "q", "b": "p", "c": "o"})
        return table.assign(x=table.x * 1e5 + 7, y=table.y / 1e4, g=names).iloc[::-1, ::-1]

    trial, target, arm = people(1200, 0), people(2000, 0.8), rng.integers(2, size=1200)
    kept = ((trial.x < 0.3) | (trial.y < 0.3)).to_numpy()
    first, reasons, _ = assess(trial[kept], target, arm=arm[kept])
    second, others, _ = assess(disguised(trial[kept]), disguised(target), arm=arm[kept][::-1])
    assert first.unsupported_share > 0.3
    assert (reasons == others[::-1]).all()
    assert (first.ess, first.overlap) == pytest.approx((second.ess, second.overlap))


def test_columns_outside_the_model_are_ignored():
    support, _, _ = assess({"u": ["a"] * 40}, {"u": ["b"]}, columns=())
    assert (support.unsupported_share, support.overlap, support.ess) == (0, 1, 40)
    assert "40" in repr(support)


def test_negative_calibrated_weights_keep_the_share():
    target = {"u": ["a", "b", "c"]}
    assert share({"u": ["a"] * 40}, target, shares=[0.7, 0.31, -0.01]) == pytest.approx(0.3)


def test_nsw_to_cps_does_not_look_comfortable():
    causaldata = pytest.importorskip("causaldata")
    nsw, cps = (d.load_pandas().data for d in (causaldata.nsw_mixtape, causaldata.cps_mixtape))
    columns = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
    support, _, _ = assess(nsw[columns], cps[columns], arm=nsw.treat)
    assert support.unsupported_share > 0.6
    assert support.ess == pytest.approx(1.7, abs=0.05)
    assert len(support.concerns) == 2


def test_other_countries_cover_the_uk(shared):
    data = pd.read_csv(shared / "data/ist/ist.csv")
    columns, uk = ["AGE", "SEX", "RSBP", "RCONSC", "STYPE"], data.COUNTRY == "UK"
    assert share(data[~uk][columns], data[uk][columns], arm=data.aspirin[~uk]) < 0.02


def test_a_teachers_trait_leaves_no_false_holes(shared):
    columns = ["gender", "race", "gkfreelunch", "gktyears"]
    data = pd.read_csv(shared / "data/star/kindergarten.csv").dropna(subset=[*columns, "small"])
    trial, target = (data[data.gksurban == kind] for kind in ("SUBURBAN", "RURAL"))
    support, _, own = assess(trial[columns], target[columns], arm=trial.small)
    assert support.unsupported_share < 0.1
    assert (own > 0).mean() < 0.02


def test_a_large_trial_is_searched_on_a_sample_but_judged_on_every_row(rng):
    trial = pd.DataFrame(rng.random((150_000, 2)), columns=["x", "z"])
    corner = (trial["x"] > 0.6) & (trial["z"] > 0.6)
    target = pd.DataFrame(rng.random((2000, 2)), columns=["x", "z"])
    support, _, own = assess(trial[~corner].reset_index(drop=True), target)
    truth = ((target["x"] > 0.6) & (target["z"] > 0.6)).mean()
    assert support.unsupported_share == pytest.approx(truth, abs=0.01)
    assert not own.any()
    few = trial[~corner | (corner.cumsum() <= 400)].reset_index(drop=True)
    assert not assess(few, target)[2].any()


@pytest.mark.parametrize("seed", range(10))
def test_a_tight_target_between_the_trials_people_is_supported(seed):
    rng = np.random.default_rng(seed)
    trial = {"f": rng.choice(list("abcdefghijklmnopqrst"), 5000), "x": rng.normal(size=5000)}
    assert share(trial, {"f": ["a"] * 900, "x": rng.normal(1, 0.1, 900)}) == 0
    trial = dict(zip("xz", rng.normal(size=(2, 2000)), strict=True))
    assert share(trial, dict(zip("xz", rng.normal(0.5, 0.01, (2, 900)), strict=True))) == 0


def test_a_tight_target_in_a_real_hole_is_not(rng):
    trial = pd.DataFrame(rng.normal(size=(2000, 3)), columns=list("wxz"))
    trial = trial[(trial[["x", "z"]] - 1).abs().max(axis=1) > 0.4].reset_index(drop=True)
    target = pd.DataFrame(rng.normal(1, 0.02, (900, 3)), columns=list("wxz"))
    assert share(trial, target) == pytest.approx(1)


@pytest.mark.parametrize("skew", [1.5, 2])
def test_part_of_a_skewed_trial_counts_for_its_own_rows(skew, rng):
    x = np.exp(skew * rng.normal(size=2000))
    support, _, _ = assess({"x": x}, {"x": x[x > 2]})
    assert support.ess == pytest.approx(np.sum(x > 2), rel=0.02)
    assert support.concerns == ()


@pytest.mark.parametrize("columns", [1, 4])
@pytest.mark.parametrize("sd", [0.1, 0.3, 3])
def test_overlap_of_a_narrow_or_wide_target_is_bhattacharyyas(rng, sd, columns):
    trial, target = rng.normal(size=(2, 3000, columns))
    target[:, 0] *= sd
    support, _, _ = assess(trial, target)
    assert support.overlap == pytest.approx(np.sqrt(2 * sd / (1 + sd**2)), abs=0.04)
