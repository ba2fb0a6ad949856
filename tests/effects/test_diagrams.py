"""The diagram governs the model, on simulated populations whose truth is known."""

import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.checks import assert_mean, assert_sd, fitted

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
CHAIN = "S -> age -> marker -> y; arm -> y"


def assert_recovers(result, truth, *, sd_under):
    effect = result.effect(uncertainty="statistical")
    assert abs(effect.mean() - truth) < 4 * effect.std() < 4 * sd_under


def chain(rng, size, old, continuous=False, slope=0.5):
    """The effect is 1 + 4 x marker, and the marker's mean is 0.2 + slope x age."""
    age = (rng.random(size) < old).astype(int)
    mean = 0.2 + slope * age
    marker = rng.normal(mean, 0.4) if continuous else (rng.random(size) < mean).astype(int)
    arm = rng.integers(2, size=size)
    return pd.DataFrame(
        {
            "age": age,
            "marker": marker,
            "arm": arm,
            "y": marker + arm * (1 + 4 * marker) + rng.normal(size=size),
        }
    )


def trial(rows, **options):
    return bt.Trial(rows, outcome="y", treatment="arm", **options)


OLD = bt.Target.from_shares(pd.DataFrame({"age": [0, 1], "p": [0.1, 0.9]}), share="p")


@pytest.mark.parametrize("continuous", [False, True])
def test_a_fill_in_recovers_the_truth_with_honest_intervals(continuous):
    errors = []
    for seed in range(40):
        fit = fitted(
            trial(chain(np.random.default_rng(seed), 600, 0.3, continuous)),
            diagram=CHAIN,
            draws=150,
            seed=seed,
        )
        result = bt.transport(fit, OLD, unmeasured=None)
        errors.append(float((result.effect().mean() - 3.6) / result.effect().std()))
    assert abs(np.mean(errors)) < 4 / np.sqrt(40)
    assert abs(np.std(errors) - 1) < 4 / np.sqrt(80)
    assert result.sharing.loc["distribution of marker", "learned_from"] == "the trial given age"
    assert any("lacks 'marker'" in warning for warning in result.warnings)


def test_arrows_change_the_model_the_result_and_the_table():
    rows = chain(np.random.default_rng(0), 2000, 0.3)
    plain, direct = (bt.Model(trial(rows), diagram=CHAIN + more) for more in ("", "; age -> y"))
    assert "modifier[age]" in set(direct.priors.index) - set(plain.priors.index)
    assert plain.sharing.loc["distribution of marker", "status"] == "shared"
    differs = fitted(trial(rows), diagram=CHAIN + "; S -> marker")
    assert differs.model.sharing.loc["distribution of marker"].tolist() == [
        "specific",
        "the target",
        "S -> marker",
    ]
    with pytest.raises(bt.BayesTransportError, match=r"S -> marker -> y.*measures"):
        bt.transport(differs, OLD)
    same = bt.transport(
        fitted(trial(rows), diagram="S -> arm -> y; age -> marker -> y"),
        bt.Target.from_rows({"other": [1]}),
    )
    assert_mean(
        same.effect(uncertainty="statistical"),
        float(same.effect(population="trial").mean()),
        slack=0.01,
    )


def test_a_near_miss_is_an_error_and_never_a_fill_in():
    fit = fitted(trial(chain(np.random.default_rng(0), 500, 0.3)), diagram=CHAIN)
    with pytest.raises(bt.BayesTransportError, match="'markr'"):
        bt.transport(fit, bt.Target.from_rows({"age": [0, 1], "markr": [1, 1]}))


def test_an_open_path_is_refused_until_the_user_speaks_for_it():
    rows = pd.DataFrame({"arm": [0, 0, 1, 1], "y": [1, 0, 1, 0], "n": [2e5, 8e5, 4e5, 6e5]})
    fit = fitted(trial(rows, count="n"), diagram="S -> y; arm -> y")
    with pytest.raises(bt.BayesTransportError, match=r"S -> y.*baseline="):
        bt.transport(fit, OLD)
    result = bt.transport(fit, OLD, baseline=bt.Baseline(mean=0.3, carry="ratio"), unmeasured=None)
    assert_mean(result.mean_outcome().sel(arm=1), 0.6, slack=1e-4)
    assert "does not license" in result.warnings[0]
    assert result.sharing.loc["baseline", "status"] == "specific"


def test_the_admissible_set_recovers_the_truth_and_the_collider_is_refused():
    rng = np.random.default_rng(0)

    def population(size, differs):
        u, d = rng.normal(size=size), rng.normal(0.6 * differs, 1, size)
        arm = rng.integers(2, size=size)
        return pd.DataFrame(
            {
                "D": d,
                "C": u + differs + rng.normal(0, 0.3, size),
                "arm": arm,
                "y": arm * (1 + d + u) + rng.normal(size=size),
            }
        )

    source, target = trial(population(5000, 0)), bt.Target.from_rows(population(5000, 1))
    diagram = "S -> D -> y; S -> C <- U -> y; arm -> y"
    assert_recovers(bt.transport(fitted(source, diagram=diagram), target), 1.6, sd_under=0.06)
    assert bt.transport(fitted(source, modifiers=["C", "D"]), target).effect().mean() > 2.3
    for terms in (["C"], ["C", "D"]):
        with pytest.raises(bt.BayesTransportError, match="not admissible"):
            bt.Model(source, diagram=diagram, modifiers=terms)


def test_an_observational_source_must_close_its_back_doors():
    rng = np.random.default_rng(0)
    frail = rng.normal(size=4000)
    arm = (rng.logistic(size=4000) < frail).astype(int)
    rows = pd.DataFrame(
        {
            "frail": frail,
            "age": np.arange(4000) % 2,
            "arm": arm,
            "y": 2 * frail + arm + rng.normal(size=4000),
        }
    )
    source, diagram = (
        trial(rows, observational=True),
        "S -> age -> y; frail -> arm -> y; frail -> y",
    )
    assert_recovers(bt.transport(fitted(source, diagram=diagram), OLD), 1, sd_under=0.08)
    with pytest.raises(bt.BayesTransportError, match="back door"):
        bt.Model(source, diagram=diagram, modifiers="age")
    with pytest.raises(bt.BayesTransportError, match="needs diagram="):
        bt.Model(source, modifiers="frail")


def test_each_mechanism_is_pooled_only_over_the_sources_that_share_it():
    rng = np.random.default_rng(0)
    # North has the target's outcomes but its own marker; South the reverse.
    north, south = chain(rng, 6000, 0.4, slope=0.1), chain(rng, 6000, 0.4)
    south["y"] += 5 * south["arm"]
    diagram = bt.SelectionDiagram(CHAIN + "; N -> marker; T -> y", selection=["S", "N", "T"])
    sources = [trial(north, name="north"), trial(south, name="south")]
    result = bt.transport(
        fitted(sources, diagram=diagram, domains={"north": ["S", "N"], "south": ["S", "T"]}), OLD
    )
    assert_recovers(result, 3.6, sd_under=0.08)
    assert result.sharing.loc["outcomes of south"].tolist() == ["specific", "not used", "T -> y"]
    assert result.sharing.loc["distribution of marker", "learned_from"] == "south given age"
    with pytest.raises(bt.BayesTransportError, match="T -> y"):
        bt.transport(fitted(sources, diagram=diagram), OLD)
    with pytest.raises(bt.BayesTransportError, match="Did you mean 'north'"):
        bt.Model(sources, diagram=diagram, domains={"nrth": ["N"]})


class TestAdherence:
    """Attending adds 6 points, or 9 for the old; being offered adds 1. Controls never attend."""

    diagram = "S -> age -> y; S -> attends; arm -> attends -> y; arm -> y"
    table = pd.DataFrame({"arm": 1, "attends": ["yes", "no"], "n": [30, 70], "p": [0.3, 0.7]})

    @pytest.fixture(scope="class")
    def source(self):
        rng = np.random.default_rng(0)
        age, arm = rng.integers(2, size=(2, 20_000))
        attends = arm * (rng.random(20_000) < 0.8)
        y = arm + attends * (6 + 3 * age) + rng.normal(size=20_000)
        return trial(
            pd.DataFrame(
                {"age": age, "arm": arm, "attends": np.where(attends, "yes", "no"), "y": y}
            )
        )

    @pytest.fixture(scope="class")
    def fit(self, source):
        return fitted(source, diagram=self.diagram, mediators="attends")

    def test_the_targets_own_attendance_gives_its_effect(self, fit, tmp_path):
        result = bt.transport(fit, OLD, adherence=bt.Adherence(self.table, share="p"))
        assert_recovers(result, 1 + 0.3 * 8.7, sd_under=0.04)
        assert float(result.effect(population="trial").mean()) == pytest.approx(
            1 + 0.8 * 7.5, abs=0.15
        )
        proportional = result.uncertainty().droplevel(0).loc["delta: effect, in proportion", "sd"]
        assert proportional == pytest.approx(0.35 * 3.61, rel=0.06)
        result.save(tmp_path / "result.nc")
        pd.testing.assert_frame_equal(bt.load(tmp_path / "result.nc").sharing, result.sharing)

    def test_counts_carry_their_uncertainty(self, fit):
        result = bt.transport(
            fit, OLD, adherence=bt.Adherence(self.table, count="n"), unmeasured=None
        )
        assert_sd(result.effect(), 8.7 * np.sqrt(0.21 / 101), slack=0.04)

    def test_refusals(self, source, fit):
        with pytest.raises(bt.BayesTransportError, match="mediators="):
            bt.transport(fitted(source, diagram=self.diagram), OLD)
        with pytest.raises(bt.BayesTransportError, match="adherence="):
            bt.transport(fit, OLD)
        with pytest.raises(bt.BayesTransportError, match="nobody like it"):
            bt.transport(fit, OLD, adherence=bt.Adherence(self.table.assign(arm=0), count="n"))
        with pytest.raises(bt.BayesTransportError, match="path"):
            bt.Model(source, diagram=self.diagram + "; attends <-> y", mediators="attends")
        within = fitted(source, diagram=self.diagram + "; age -> attends", mediators="attends")
        with pytest.raises(bt.BayesTransportError, match="no column 'age'"):
            bt.transport(within, OLD, adherence=bt.Adherence(self.table, count="n"))
