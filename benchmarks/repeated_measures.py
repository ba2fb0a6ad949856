"""Coverage of the last visit's effect when people leave because of their earlier outcomes.

python benchmarks/repeated_measures.py [replicates] [world ...]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import bayestransport as bt

FAMILIES = {"binary": "binomial", "count": "negative_binomial"}
WORLDS = ("normal", "skewed_sites", "many_visits", "binary", "count")


def outcomes(world, rng, arm, x):
    """People by visits."""
    size, visits = len(arm), 15 if world == "many_visits" else 4
    effect = arm[:, None] * np.linspace(1 / visits, 1, visits)
    person = rng.normal(size=(size, 1))
    if world == "binary":
        return 1.0 * (rng.random(effect.shape) < expit(2 * person + x[:, None] / 2 - effect))
    if world == "count":
        return 1.0 * rng.poisson(rng.gamma(4, np.exp(1 + 0.8 * person - effect / 2) / 4))
    if world == "skewed_sites":
        steps = (rng.exponential(size=effect.shape) - 1) * (2 + arm[:, None])
        return np.cumsum(steps, 1) + 3 * person + x[:, None] ** 2 - effect * (3 + 2 * x[:, None])
    return np.cumsum(rng.normal(0, 6 / visits**0.5, effect.shape), 1) + 3 * person - 3 * effect


def trial_rows(world, rng, size=600):
    """Controls who do badly leave, and anyone may miss a visit."""
    arm, x, site = np.arange(size) % 2, rng.normal(size=size), rng.integers(6, size=size)
    y = outcomes(world, rng, arm, x)
    if world == "skewed_sites":
        y += rng.normal(0, 2, 6)[site, None]
    visits, scores = y.shape[1], (y - y.mean()) / y.std()
    is_seen, stays = rng.random(y.shape) > 0.05, np.ones(size, dtype=bool)
    for visit in range(1, visits):
        known = np.where(is_seen[:, visit - 1], scores[:, visit - 1], 0)
        stays &= rng.random(size) > expit(-2 + 1.8 * known * (arm == 0)) * 3 / (visits - 1)
        is_seen[:, visit] &= stays
    person, visit = np.nonzero(is_seen | (np.arange(visits) == 0))
    columns = {"arm": arm[person], "x": x[person], "site": site[person]}
    return pd.DataFrame(
        {"id": person, "visit": visit, "y": np.where(is_seen, y, np.nan)[person, visit]} | columns
    )


def truth(world):
    x = np.random.default_rng(1).normal(size=400_000)
    control, treated = (
        outcomes(world, np.random.default_rng(0), np.full(len(x), arm), x)[:, -1].mean()
        for arm in (0, 1)
    )
    return treated - control


def estimate(world, seed):
    rows = trial_rows(world, np.random.default_rng(seed))
    trial = bt.Trial(
        rows,
        outcome="y",
        treatment="arm",
        person="id",
        visit="visit",
        family=FAMILIES.get(world, "gaussian"),
        study="site" if world == "skewed_sites" else None,
    )
    model = bt.Model(trial, modifiers="x" if world == "skewed_sites" else ())
    fit = bt.fit(model, seed=seed, draws=250, engine="direct")
    draws = bt.transport(fit, unmeasured=None).effect(uncertainty="statistical").values
    return draws.mean(), draws.std(), *np.quantile(draws, [0.025, 0.975])


def main(replicates=100, *worlds):
    warnings.simplefilter("ignore")
    for world in worlds or WORLDS:
        wanted = truth(world)
        mean, sd, low, high = np.array([estimate(world, seed) for seed in range(int(replicates))]).T
        covered = np.mean((low < wanted) & (wanted < high))
        print(
            f"{world}: truth {wanted:.3f}, mean {mean.mean():.3f}, SD {mean.std():.3f}, "
            f"posterior SD {sd.mean():.3f}, covered {covered:.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
