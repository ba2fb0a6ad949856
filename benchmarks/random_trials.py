"""CPU seconds of the default model on trials of random size and shape.

Arguments: the number of trials (100), and the first one's seed (0). Each has any family, 80 to
12,000 people, two to four arms and two to eight modifiers, some of them skewed or with rare levels.
It may have sites or clusters, and blanks. The time is of `fit`, `transport` and `summary`.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import bayestransport as bt

# From the generator and each person's linear predictor.
OUTCOMES = {
    "gaussian": lambda rng, eta: 50 + 10 * rng.normal(eta),
    "t": lambda rng, eta: 50 + 10 * (eta + rng.standard_t(3, len(eta))),
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta - 1)),
    "rare": lambda rng, eta: rng.binomial(1, expit(eta - 3.5)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(0.7, np.exp(eta) / 0.7)),
    "gamma": lambda rng, eta: 1000 * rng.lognormal(eta),
    "two_part": lambda rng, eta: 1000 * rng.lognormal(eta, 1.1) * rng.binomial(1, expit(eta + 0.5)),
    "beta": lambda rng, eta: np.minimum(1.08 * expit(rng.normal(eta + 1)), 1).round(2),
    "ordinal": lambda rng, eta: np.digitize(rng.logistic(eta), [-2, -1, 0, 0.7, 2, 3.5]),
}
KINDS = [*OUTCOMES, "survival", "competing"]


def people(rng, size, shift):
    return pd.DataFrame(
        {
            "age": rng.normal(60 + 3 * shift, 11, size).round(),
            "crp": rng.lognormal(1 + 0.2 * shift, 1, size).round(1),
            "sex": rng.choice(["f", "m"], size),
            "region": rng.choice(list("abcdef"), size, p=[0.4, 0.25, 0.2, 0.1, 0.04, 0.01]),
            "diabetes": rng.binomial(1, 0.1 + 0.05 * shift, size),
            "bmi": rng.gamma(30, 0.9, size).round(1),
            "stage": rng.choice([1, 2, 3, 4], size, p=[0.4, 0.3, 0.2, 0.1]),
            "smoker": rng.choice(["never", "once", "now"], size),
        }
    )


def allocated(rng, size, arms):
    """Each person's arm and group, the group's role if there are any, and its level."""
    arm, sites = rng.integers(arms, size=size), min(rng.choice([0, 0, 0, 4, 12, 40]), size // 30)
    if sites:
        group, role = rng.choice(sites, size, p=rng.dirichlet(np.full(sites, 2.0))), "study"
    elif rng.random() < 0.2:
        group, role = rng.integers(np.clip(size // 15, 12, 200), size=size), "cluster"
        arm = group % arms
    else:
        return arm, 0, {}, 0.0
    return arm, group, {role: "group"}, rng.normal(0, 0.3, group.max() + 1)[group]


def outcomes(rng, kind, eta):
    """The outcome's columns, their roles, and the quantity."""
    if kind in OUTCOMES:
        return {"y": OUTCOMES[kind](rng, eta)}, {"family": kind.replace("rare", "binomial")}, None
    times = [rng.uniform(6, 36, len(eta)), 24 * np.exp(-eta) * rng.weibull(1.3, len(eta))]
    roles, quantity = {"event": "event"}, bt.RestrictedMean(18)
    if kind == "competing":
        times.append(rng.exponential(80, len(eta)))
        roles, quantity = roles | {"cause": 1}, bt.IncidenceAt(18)
    return {"y": np.min(times, axis=0), "event": np.argmin(times, axis=0)}, roles, quantity


def timed(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    size, rows_in_target = np.exp(rng.uniform(np.log([80, 400]), np.log([12_000, 22_000])))
    rows, arms = people(rng, int(size), 0), rng.choice([2, 2, 2, 3, 4])
    modifiers, age = list(rows)[: rng.integers(2, 9)], (rows["age"].to_numpy() - 60) / 11
    arm, group, roles, level = allocated(rng, len(rows), arms)
    eta = level + 0.4 * age + 0.25 * np.log1p(rows["crp"].to_numpy()) - 0.35
    columns, own, quantity = outcomes(rng, kind, eta - (arm > 0) * (0.3 + 0.15 * age))
    rows = rows.assign(arm=arm, group=group, **columns)
    if rng.random() < 0.25:
        rows["age"] = rows["age"].mask(rng.random(len(rows)) < 0.06)
    target, start = bt.Target.from_rows(people(rng, int(rows_in_target), 1)), time.process_time()
    try:
        trial = bt.Trial(rows, outcome="y", treatment="arm", control=0, **roles, **own)
        fit = bt.fit(bt.Model(trial, modifiers=modifiers), seed=1, progress=False)
        bt.transport(fit, target, quantity=quantity, unsupported="extrapolate").summary()
        engine = fit.engine
    except bt.BayesTransportError as error:
        engine = "refused"
        print(f"{seed}: {error}", file=sys.stderr)
    shape = {"people": len(rows), "arms": int(arms), "modifiers": len(modifiers)}
    shape["groups"] = f"{rows['group'].nunique()} by {next(iter(roles))}" if roles else ""
    found = {"kind": kind, **shape, "engine": engine, "seconds": time.process_time() - start}
    print(seed, *found.values(), file=sys.stderr)
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    count, first = (*map(int, sys.argv[1:]), *(100, 0)[len(sys.argv) - 1 :])
    table = pd.DataFrame(map(timed, seeds := range(first, first + count)), index=seeds)
    print(table.groupby("kind")["seconds"].agg(["median", "max"]).round(1).to_string())
    print(table["seconds"].quantile([0.5, 0.9, 1]).round(1).to_string())
    print(table["engine"].value_counts().to_string())
    print(table.nlargest(8, "seconds").round(1).to_string())
