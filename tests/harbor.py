"""The Harbor tutoring trial and Ridge's learners, with effects of exactly 10 and 2."""

import numpy as np
import pandas as pd

import bayestransport as bt

DIAGRAM = "S -> prep -> score; arm -> score"


def harbor_rows(size=1000, noise=1.0, effects=(10, 2), seed=0):
    """20% less prepared.

    The noise sums to zero in each cell, so sample effects are the true ones.
    """
    prep = np.where(np.arange(size) < size // 5, "less", "more")
    arm = np.where(np.arange(size) % 2, "tutoring", "usual")
    rows = pd.DataFrame({"prep": prep, "arm": arm})
    errors = pd.Series(np.random.default_rng(seed).normal(0, noise, size))
    errors -= errors.groupby([prep, arm]).transform("mean")
    effect = np.where(prep == "less", *effects) * (arm == "tutoring")
    return rows.assign(score=np.where(prep == "less", 50, 65) + effect + errors)


def harbor_trial(rows=None, **options):
    rows = harbor_rows() if rows is None else rows
    options = {"better": "higher", "name": "Harbor"} | options
    return bt.Trial(rows, outcome="score", treatment="arm", control="usual", **options)


def harbor_fit(rows=None, **options):
    return bt.fit(bt.Model(harbor_trial(rows), diagram=DIAGRAM, **options), seed=1, progress=False)


def ridge(n=None):
    """70% less prepared: known exactly, or from `n` learners."""
    shares = pd.DataFrame({"prep": ["less", "more"], "share": [0.7, 0.3]})
    return bt.Target.from_shares(shares, share="share", n=n, name="Ridge")
