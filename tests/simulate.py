"""Small trials of every family, with a continuous and a categorical modifier."""

import numpy as np
import pandas as pd

import bayestransport as bt

FAMILIES = (
    "gaussian",
    "binomial",
    "poisson",
    "negative_binomial",
    "gamma",
    "student_t",
    "survival",
)


def people(size, rng, shift=0.0):
    group = rng.choice(["a", "b", "c"], size, p=[0.5 - shift / 2, 0.3, 0.2 + shift / 2])
    return pd.DataFrame({"x": rng.normal(shift, 1, size).round(3), "group": group})


def linear(rows, arm):
    is_c = (rows["group"] == "c").to_numpy()
    return (
        -0.3
        + 0.4 * rows["x"].to_numpy()
        + 0.3 * is_c
        + arm * (0.5 + 0.3 * rows["x"].to_numpy() - 0.4 * is_c)
    )


def trial_rows(family, size=600, seed=0, sites=1):
    rng = np.random.default_rng(seed)
    rows = people(size, rng).assign(
        arm=rng.integers(2, size=size), site=rng.integers(sites, size=size)
    )
    own = rng.normal(0, [[0.3], [0.15]], (2, sites))[:, rows["site"]] * (sites > 1)
    eta = linear(rows, rows["arm"].to_numpy()) + own[0] + own[1] * rows["arm"].to_numpy()
    mean, years = np.exp(eta), rng.uniform(0.5, 2, size).round(2)
    if family == "survival":
        time = rng.weibull(1.5, size) / mean ** (1 / 1.5)
        return rows.assign(y=np.minimum(time, years), event=(time <= years).astype(int))
    if family in ("poisson", "negative_binomial"):
        frailty = rng.gamma(2, 0.5, size) if family == "negative_binomial" else 1
        return rows.assign(y=rng.poisson(mean * years * frailty), years=years)
    outcomes = {
        "gaussian": eta + rng.normal(0, 1, size),
        "binomial": (rng.logistic(size=size) < eta).astype(int),
        "gamma": rng.gamma(3, mean / 3),
        "student_t": eta + rng.standard_t(4, size),
    }
    return rows.assign(y=outcomes[family])


def trial(family, rows=None, **options):
    rows = trial_rows(family) if rows is None else rows
    roles = {
        "exposure": "years" if "years" in rows else None,
        "event": "event" if "event" in rows else None,
    }
    return bt.Trial(rows, outcome="y", treatment="arm", family=family, **roles, **options)


def target_rows(size=400, seed=1):
    return people(size, np.random.default_rng(seed), shift=0.4)


def carried(fit, target=None, **options):
    """A transport to the shifted target, of survival at time 1 where the outcome is a time."""
    quantity = bt.SurvivalAt(1.0) if fit.description.response.is_timed else None
    target = target or bt.Target.from_rows(target_rows())
    return bt.transport(fit, target, **({"quantity": quantity} | options))
