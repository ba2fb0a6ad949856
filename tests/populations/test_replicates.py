import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import bayestransport as bt
from bayestransport import BayesTransportError, BayesTransportWarning, Target
from tests.populations.test_survey import Y, survey
from tests.populations.toys import exact, share_draws

pytestmark = pytest.mark.filterwarnings("error::bayestransport.core.errors.BayesTransportWarning")


def replicated(method):
    """A survey with its replicate weights, and the textbook scale of each one's square."""
    data = survey(15, [2, 3, 4] if method == "jkn" else [2], 20)
    s, c = data["s"].to_numpy(), data["c"].to_numpy()
    unit, signs = data.groupby(["s", "c"]).ngroup().to_numpy(), hadamard(32)
    count, half = unit.max() + 1, signs[s + 1] * (2 * c[:, None] - 1)
    deleted = unit[:, None] == np.arange(count)
    stratum = s[deleted.argmax(axis=0)]
    m = np.bincount(stratum)[stratum]
    picks = np.random.default_rng(0).integers(2, size=(15, 200))
    factors, scale = {
        "jk1": (~deleted * count / (count - 1), (count - 1) / count),
        "jkn": (~deleted * np.where(s[:, None] == stratum, m / (m - 1), 1), (m - 1) / m),
        "brr": (1 + half, 1 / 32),
        "fay": (1 + 0.7 * half, 1 / (32 * (1 - 0.3) ** 2)),
        "sdr": (1 + 2**-1.5 * (signs[unit % 30 + 1] - signs[unit % 30 + 2]), 4 / 32),
        "bootstrap": (2 * (picks[s] == c[:, None]), 1 / 200),
    }[method]
    weights = data[["w"]].to_numpy() * factors
    return data.join(type(data)(weights).add_prefix("w")), weights, scale


@pytest.mark.parametrize("subset", [None, "s < 9"])
@pytest.mark.parametrize("method", ["jk1", "jkn", "brr", "fay", "sdr", "bootstrap"])
def test_each_method_has_its_textbook_standard_error(method, subset):
    data, weights, scale = replicated(method)
    inside = data.eval(subset or "s >= 0").to_numpy()
    y = data["y"].to_numpy()[inside]
    mean = np.average(y, weights=data["w"][inside])
    expected = np.sqrt(np.sum(scale * (y @ weights[inside] / weights[inside].sum(0) - mean) ** 2))
    target = Target.from_rows(
        data, weights="w", replicates="w*", replicate_method=method, subset=subset
    )
    population = exact(target, Y)
    draws = share_draws(population, population.points["y"], 20_000)  # an SD to 0.5%
    assert draws.std() == pytest.approx(expected, rel=0.02)
    assert draws.mean() == pytest.approx(mean, abs=4 * expected / np.sqrt(20_000))


@pytest.mark.parametrize("people", [300, 6000])  # summed exactly, and compressed
def test_replicates_reach_the_effect_and_survive_saving(people, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.uniform(-1, 1, 2000), "arm": np.arange(2000) % 2})
    rows["y"] = rng.normal(rows["arm"] * rows["x"], 1e-4)  # the effect is the target's mean x
    trial = bt.Trial(rows, outcome="y", treatment="arm")
    fit = bt.fit(bt.Model(trial, modifiers="x", flexible=False), seed=1)
    x, group = rng.uniform(-0.9, 0.9, people), np.arange(people) % 20
    weights = (group[:, None] != np.arange(20)) * 20 / 19
    data = pd.DataFrame(weights).add_prefix("w").assign(w=1, x=x)
    target = Target.from_rows(data, weights="w", replicates="w*", replicate_method="jk1")
    bt.transport(fit, target).save(tmp_path / "result.nc")
    draws = bt.load(tmp_path / "result.nc").effect(uncertainty="statistical").to_numpy()
    expected = np.sqrt(19 / 20 * np.sum((x @ weights / people - x.mean()) ** 2))
    assert draws.std() == pytest.approx(expected, rel=4 / np.sqrt(2 * draws.size))


def test_weights_of_another_method_are_noticed():
    with pytest.warns(BayesTransportWarning, match=r"vary 0\.25 times"):
        Target.from_rows(replicated("sdr")[0], weights="w", replicates="w*", replicate_method="brr")


def test_adjusted_jackknife_weights_ask_for_their_scales():
    data, weights, scale = replicated("jkn")
    data.iloc[:, 4:] = weights * np.random.default_rng(0).uniform(0.9, 1.1, weights.shape)
    design = {"weights": "w", "replicates": "w*", "replicate_method": "jkn"}
    with pytest.raises(BayesTransportError, match="replicate_scale="):
        Target.from_rows(data, **design)
    population = exact(Target.from_rows(data, **design, replicate_scale=scale), Y)
    np.testing.assert_allclose(population.shares.replication.scales, scale)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"replicate_method": None}, "needs weights=.*replicate_method="),
        ({}, {"replicate_method": "BRR2"}, "Did you mean 'brr'"),
        ({}, {"replicates": None}, "need replicates="),
        ({}, {"replicates": ["w", "w1", "w2"]}, "other than 'w'"),
        ({}, {"replicates": "rep*"}, "names none"),
        ({}, {"fpc": 0.1}, "fpc= does not go with replicates="),
        ({}, {"replicate_scale": [1, 2]}, "each of the 32"),
        ({}, {"subset": "s == 0 and c == 0"}, "holds nobody"),
        ({"w3": np.nan}, {}, "'w3' holds nan in row"),
        ({"w": 1000}, {}, "multiply them by 'w'"),
    ],
)
def test_bad_replicates_name_the_remedy(change, options, message):
    options = {"weights": "w", "replicates": "w*", "replicate_method": "brr"} | options
    with pytest.raises(BayesTransportError, match=message):
        Target.from_rows(replicated("brr")[0].assign(**change), **options)
