"""Small trials shared by the tests of assumptions and sensitivity."""

import numpy as np
import pandas as pd

import bayestransport as bt


def risk_fit(risks=(0.2, 0.1), n=1_000_000, better="lower", **options):
    """Two groups with the same risks. Arms are 0, 1, ..., each of `n` people a group."""
    rows = pd.DataFrame(
        [
            {"group": group, "arm": arm, "y": y, "n": round(n * (risk if y else 1 - risk))}
            for group in "ab"
            for arm, risk in enumerate(risks)
            for y in (0, 1)
        ]
    )
    roles = {"treatment": "arm", "control": 0} if len(risks) > 1 else {"treatment": None}
    trial = bt.Trial(rows, outcome="y", count="n", better=better, **roles)
    terms = {"modifiers" if len(risks) > 1 else "prognostic": "group"}
    return bt.fit(bt.Model(trial, **terms, **options), seed=1)


def groups(**shares):
    shares = shares or {"a": 0.7, "b": 0.3}
    table = pd.DataFrame({"group": list(shares), "share": list(shares.values())})
    return bt.Target.from_shares(table, share="share")


def logit_result(size=1500, **options):
    """A continuous covariate that matters a lot, so that nothing is linear in delta."""
    rng = np.random.default_rng(3)
    x, arm = rng.normal(size=size), rng.integers(2, size=size)
    y = rng.logistic(size=size) < -0.5 + 1.5 * x + arm * (0.8 + 0.4 * x)
    trial = bt.Trial(pd.DataFrame({"x": x, "arm": arm, "y": y * 1}), outcome="y", treatment="arm")
    target = bt.Target.from_rows(pd.DataFrame({"x": rng.uniform(-1.5, 2, 40)}))
    return bt.transport(bt.fit(bt.Model(trial, modifiers="x"), seed=1), target, **options)
