import numpy as np
import pandas as pd
import pytest

from bayestransport import BayesTransportError, BayesTransportWarning, Target
from bayestransport.populations.inputs import rows
from tests.populations.toys import design_se, exact, reference_of, share_draws

Y = reference_of({"y": [0.0, 1.0]})


def survey(strata, clusters, per_cluster):
    """Cluster labels repeat across strata, and both strata and clusters move the outcome."""
    rng = np.random.default_rng(strata)
    sizes = rng.choice(clusters, strata)
    stratum = np.repeat(np.repeat(np.arange(strata), sizes), per_cluster)
    cluster = np.repeat(np.concatenate([np.arange(size) for size in sizes]), per_cluster)
    latent = 2 * rng.normal(size=strata)[stratum] + rng.normal(size=len(stratum))
    latent += np.repeat(rng.normal(size=sizes.sum()), per_cluster)
    weight = rng.lognormal(0, 0.5, len(stratum)) * (rng.random(len(stratum)) > 0.05)
    return pd.DataFrame({"s": stratum, "c": cluster, "w": weight, "y": 1.0 * (latent > 0)})


def spread(target, size=2000):
    population = exact(target, Y)
    return share_draws(population, population.points["y"], size).std()


# 2,000 draws give an SD to 1.6%, and combining a large design adds under 2%.
@pytest.mark.parametrize(
    ("shape", "design"),
    [
        ((30, [2, 3], 20), {"strata": "s", "cluster": "c"}),
        ((1, [40], 20), {"cluster": "c"}),
        ((4000, [2, 3, 7], 2), {"strata": "s", "cluster": "c"}),
        ((20, [50], 1), {"strata": "s"}),
        ((20, [1001], 1), {"strata": "s"}),
        ((1, [5000], 1), {}),
    ],
)
def test_shares_vary_as_the_design_says(shape, design):
    data = survey(*shape)
    expected = design_se(data["y"], data["w"], data["s"], data["c"])
    assert spread(Target.from_rows(data, weights="w", **design)) == pytest.approx(
        expected, rel=0.08
    )


def test_strata_that_span_blocks_of_a_sorted_file(monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_ROWS", 1000)
    data = survey(5, [2000], 1).sort_values("y")
    expected = design_se(data["y"], data["w"], data["s"], data["c"])
    assert spread(Target.from_rows(data, weights="w", strata="s")) == pytest.approx(
        expected, rel=0.08
    )


def test_a_subset_keeps_the_clusters_that_it_misses():
    data = survey(60, [2], 10)
    inside = data["c"] == 0
    target = Target.from_rows(data, weights="w", strata="s", cluster="c", subset=inside)
    expected = design_se(data["y"], data["w"] * inside, data["s"], data["c"])
    assert not target.warnings
    assert spread(target) == pytest.approx(expected, rel=0.08)


def test_a_replicate_that_holds_nobody_is_drawn_again():
    data = pd.DataFrame({"s": [1, 1, 2, 2], "c": [1, 2, 1, 2], "y": [0.0, 0, 1, 1]})
    population = exact(Target.from_rows(data, strata="s", cluster="c", subset="c == 1"), Y)
    assert set(share_draws(population, population.points["y"])) == {0, 0.5, 1}


def test_a_stratum_with_one_cluster_is_measured_against_the_overall_mean():
    data = survey(200, [1], 5)
    with pytest.warns(BayesTransportWarning, match="200 of 200 strata hold a single cluster"):
        target = Target.from_rows(data, weights="w", strata="s", cluster="c")
    expected = design_se(data["y"], data["w"], 0 * data["s"], data["s"])
    assert spread(target) == pytest.approx(expected, rel=0.08)


@pytest.mark.filterwarnings("ignore:.*hold a single cluster")
@pytest.mark.parametrize("lonely", ["center", "certainty"])
@pytest.mark.parametrize("cities", [1, 3])
def test_a_stratum_with_one_cluster_does_not_move_the_estimate(lonely, cities):
    towns = survey(200, [2], 3)
    city = pd.DataFrame({"s": -1 - np.arange(cities), "c": 0, "w": 500 / cities, "y": 1.0})
    data = pd.concat([city, towns])
    mean = np.average(data["y"], weights=data["w"])
    totals = (
        (data["w"] * (data["y"] - mean) / data["w"].sum()).groupby([data["s"], data["c"]]).sum()
    )
    variance = (totals.groupby(level=0).diff() ** 2).sum()
    if lonely == "center":
        variance += (totals.iloc[:cities] ** 2).sum()
    target = Target.from_rows(data, weights="w", strata="s", cluster="c", lonely=lonely)
    population = exact(target, Y)
    draws = share_draws(population, population.points["y"], 10_000)
    assert draws.mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / 10_000))
    assert draws.std() == pytest.approx(np.sqrt(variance), rel=0.05)


@pytest.mark.parametrize("as_sizes", [True, False])
@pytest.mark.parametrize("shape", [(30, [2, 3], 20), (6, [1001], 1)])
def test_the_finite_population_correction_is_the_textbooks(shape, as_sizes):
    data = survey(*shape)
    fraction = np.array([0.05, 0.6, 1])[data["s"] % 3]
    sampled = data.groupby("s")["c"].transform("nunique")
    data["fpc"] = sampled / fraction if as_sizes else fraction
    residual = data["w"] * (data["y"] - np.average(data["y"], weights=data["w"])) / data["w"].sum()
    totals = (residual * np.sqrt(1 - fraction)).groupby([data["s"], data["c"]]).sum()
    expected = np.sqrt((totals.groupby(level=0).var() * totals.groupby(level=0).size()).sum())
    target = Target.from_rows(data, weights="w", strata="s", cluster="c", fpc="fpc")
    assert spread(target) == pytest.approx(expected, rel=0.08)


def test_a_simple_sample_of_a_finite_population():
    data = pd.DataFrame({"y": np.arange(400) % 2 * 1.0})
    assert spread(Target.from_rows(data, fpc=500)) == pytest.approx(np.sqrt(0.05 / 399), rel=0.07)
    assert spread(Target.from_rows(data, fpc=400)) < 1e-12
    for fpc, message in ((300, "400 units were sampled"), ("y", "varies"), (-1, "not a column")):
        with pytest.raises(BayesTransportError, match=message):
            Target.from_rows(data, fpc=fpc)


@pytest.mark.parametrize("design", [{}, {"strata": "s"}, {"strata": "s", "cluster": "c"}])
@pytest.mark.parametrize("strata", [10, 2500])
def test_row_order_and_the_scale_of_weights_change_nothing(design, strata):
    data = survey(strata, [2, 3], 3)
    other = data.sample(frac=1, random_state=1).assign(w=lambda frame: frame["w"] * 1234.5)
    first, second = (
        share_draws(exact(Target.from_rows(frame, weights="w", **design), Y), [0, 1], 20)
        for frame in (data, other)
    )
    np.testing.assert_allclose(first, second, rtol=1e-7)


def test_nhanes_standard_errors_match_the_published_ones(shared):
    data = pd.read_csv(shared / "data/nhanes/nhanes_2009_2012.csv")
    data["high"] = 1.0 * (data["TotChol"] >= 6.2)
    data["band"] = 1.0 * np.digitize(data["Age"], [40, 60])
    adults = (data["Age"] >= 20) & data["TotChol"].notna() & (data["PregnantNow"] != "Yes")
    design = {"weights": "WTMEC4YR", "strata": "SDMVSTRA", "cluster": "SDMVPSU"}
    standard = np.array([77670, 72816, 45364]) / 195850
    published = [
        (adults, standard, 12.8, 0.5),
        (adults & (data["Gender"] == "male"), standard, 11.6, 0.6),
        (adults & (data["Gender"] == "female"), standard, 13.8, 0.6),
        (adults, [1, 0, 0], 7.0, 0.5),
        (adults, [0, 1, 0], 18.0, 0.8),
        (adults, [0, 0, 1], 14.6, 0.9),
    ]
    for subset, bands, percent, se in published:
        target = Target.from_rows(data, subset=subset, **design)
        population = exact(target, reference_of(data[["band", "high"]]))
        shares = population.shares.draw(np.random.default_rng(1), 20_000).reshape(-1, 3, 2)
        draws = 100 * (shares[..., 1] / shares.sum(axis=2)) @ bands
        assert draws.mean() == pytest.approx(percent, abs=0.1)
        assert draws.std() == pytest.approx(se, rel=0.1)
