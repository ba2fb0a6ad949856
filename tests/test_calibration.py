"""A seeded slice of benchmarks/calibration.py, and proof that its checks can fail."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")

# A sound package fails one check at this rate, whatever the seeds.
LEVEL = 1e-4


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


@pytest.fixture
def ranks(benchmark_module):
    return benchmark_module("calibration_ranks")


@pytest.fixture
def intervals(benchmark_module):
    return benchmark_module("calibration_coverage")


def calibrate(ranks, name, count):
    rows = pd.DataFrame([ranks.rank(ranks.DESIGNS[name], seed) for seed in range(count)])
    return ranks.summarize(rows)


def chance_of_so_few(rows):
    return stats.binom.cdf(sum(bool(row["covered"]) for row in rows), len(rows), 0.95)


def test_the_uniformity_test_keeps_its_level_and_sees_each_kind_of_fault(ranks):
    scores = np.random.default_rng(0).normal(size=(300, 200))
    alarms = sum(ranks.uniformity(special.ndtr(row)) < 0.05 for row in scores)
    assert stats.binom.sf(alarms - 1, len(scores), 0.05) > LEVEL
    for wrong in (scores[0] + 0.6, scores[0] * 1.5, scores[0] / 1.5):
        assert ranks.uniformity(special.ndtr(wrong)) < LEVEL


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("direct/gaussian/identity/studies", 30),
        ("direct/binomial/logit/subgroups", 30),
        ("direct/binomial/logit/clusters", 30),
        ("direct/binomial/logit/published", 15),
        ("direct/binomial/probit", 30),
        ("direct/binomial/cloglog", 30),
        ("direct/poisson/log/studies", 30),
        ("direct/survival/log", 30),
        ("nuts/gamma/log", 20),
    ],
)
def test_the_true_effect_has_a_uniform_rank(ranks, name, count):
    found = calibrate(ranks, name, count)
    assert found["p"] > LEVEL
    assert found["declined"] <= count / 3
    assert found["posterior/prior SD"] < 0.9


@pytest.mark.parametrize("fault", ["wrong prior", "shares fixed"])
def test_ranks_expose_a_broken_analysis(ranks, fault):
    assert calibrate(ranks, f"direct/gaussian/identity/{fault}", 40)["p"] < LEVEL


@pytest.mark.parametrize(
    "name", ["small target/gaussian", "clusters/gaussian", "sparse cells/gaussian"]
)
def test_default_intervals_cover(intervals, name):
    assert chance_of_so_few([intervals.coverage(name, seed) for seed in range(30)]) > LEVEL


@pytest.mark.parametrize("name", ["no modifiers", "sites ignored"])
def test_coverage_exposes_a_broken_analysis(intervals, name):
    assert chance_of_so_few([intervals.broken(name, seed) for seed in range(20)]) < LEVEL


def test_held_out_sites_are_covered_only_with_delta(benchmark_module, shared):
    held_out = benchmark_module("held_out")
    star = held_out.star_without_classes(shared / "data")
    covered = {"total": [], "statistical": []}
    for site in star.sites[::4]:
        own = star.rows.site == site
        for row in held_out.predict(star, star.rows[~own], star.rows[own]):
            if row["what"] == "control mean" and row["method"] in covered:
                covered[row["method"]].append(row)
    assert chance_of_so_few(covered["statistical"]) < LEVEL < chance_of_so_few(covered["total"])
