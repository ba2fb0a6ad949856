"""A trial with a 0/1 outcome and a target that differs from it, with the truth known."""

import numpy as np
import pandas as pd

import bayestransport as bt


def people(size, seed, age=50, female=0.5):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(age, 10, size),
            "sex": np.where(rng.random(size) < female, "F", "M"),
            "marker": rng.normal(size=size),
        }
    )


def risk(rows, treated):
    age = (rows["age"] - 50) / 10
    effect = -0.8 + 0.3 * age - 0.5 * (rows["sex"] == "F")
    return 1 / (1 + np.exp(0.3 - 0.4 * age - 0.5 * rows["marker"] - treated * effect))


def trial_rows(size=3000, seed=0):
    rows, rng = people(size, seed), np.random.default_rng([seed, 1])
    rows["drug"] = rng.integers(0, 2, size)
    return rows.assign(stroke=(rng.random(size) < risk(rows, rows["drug"])).astype(int))


def fitted(rows=None, better="lower", **options):
    rows = trial_rows() if rows is None else rows
    trial = bt.Trial(rows, outcome="stroke", treatment="drug", better=better, **options)
    model = bt.Model(trial, modifiers=["age", "sex"], prognostic="marker")
    return bt.fit(model, seed=1, draws=250)
