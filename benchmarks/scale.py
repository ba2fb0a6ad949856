"""Fit and transport at large sizes, each case in a process of its own: seconds and peak memory.

Arguments: the names of cases, or none for all. Data are made before the clock starts.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayestransport as bt

COLUMNS = [f"x{i}" for i in range(10)]
# Family, trial rows, target rows, sites, levels of each of two crossed columns.
CASES = {
    "logit": ("binomial", 5_000, 20_000, 0, 0),
    "logit, 1M target": ("binomial", 5_000, 1_000_000, 0, 0),
    "logit, 10M target": ("binomial", 5_000, 10_000_000, 0, 0),
    "gaussian, 1M target": ("gaussian", 5_000, 1_000_000, 0, 0),
    "gaussian, 100k rows": ("gaussian", 100_000, 20_000, 0, 0),
    "gaussian, 1M rows": ("gaussian", 1_000_000, 20_000, 0, 0),
    "logit, 100k rows": ("binomial", 100_000, 20_000, 0, 0),
    "logit, 1M rows": ("binomial", 1_000_000, 20_000, 0, 0),
    "survival, 20k rows": ("survival", 20_000, 20_000, 0, 0),
    "survival, 200k rows": ("survival", 200_000, 20_000, 0, 0),
    "gaussian, 100 sites": ("gaussian", 10_000, 20_000, 100, 0),
    "gaussian, 1,000 sites": ("gaussian", 100_000, 20_000, 1_000, 0),
    "logit, 100 sites": ("binomial", 10_000, 20_000, 100, 0),
    "logit, 1,000 sites": ("binomial", 100_000, 20_000, 1_000, 0),
    "gaussian, 500 cells": ("gaussian", 20_000, 100_000, 0, (20, 25)),
    "gaussian, 5,000 cells": ("gaussian", 200_000, 100_000, 0, (50, 100)),
    "logit, 500 cells": ("binomial", 20_000, 100_000, 0, (20, 25)),
    "logit, 5,000 cells": ("binomial", 200_000, 100_000, 0, (50, 100)),
}


def people(rng, size, levels, shift):
    if levels:
        return pd.DataFrame(
            {name: rng.integers(n, size=size) for name, n in zip("ab", levels, strict=True)}
        )
    return pd.DataFrame(rng.normal(shift, size=(size, len(COLUMNS))), columns=COLUMNS)


def write(name, folder):
    family, rows, target_rows, sites, levels = CASES[name]
    rng = np.random.default_rng(1)
    trial = people(rng, rows, levels, 0)
    signal = np.sin(trial.to_numpy()[:, :2]).sum(axis=1) / 4
    site, arm = rng.integers(max(sites, 1), size=rows), rng.integers(2, size=rows)
    own = rng.normal(0, [[0.3], [0.15]], (2, max(sites, 1)))[:, site]
    eta = signal + own[0] + arm * (0.4 + signal + own[1])
    time_to_event = rng.exponential(np.exp(-eta))
    y = {
        "gaussian": rng.normal(eta),
        "binomial": rng.logistic(size=rows) < eta,
        "survival": time_to_event.clip(max=2),
    }
    trial.assign(site=site, arm=arm, y=y[family], event=time_to_event < 2).to_parquet(
        folder / "trial.parquet"
    )
    people(rng, target_rows, levels, 0.2).to_parquet(
        folder / "target.parquet", row_group_size=200_000
    )


def run(name, folder):
    family, _, _, _, levels = CASES[name]
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    event, quantity = ("event", bt.SurvivalAt(1)) if family == "survival" else (None, None)
    terms = {"subgroups": ["a", "b"]} if levels else {"modifiers": COLUMNS}
    bt.transport, bt.fit, bt.Model  # noqa: B018  (imports are not timed)
    start = time.perf_counter()
    trial = bt.Trial(
        folder / "trial.parquet", outcome="y", treatment="arm", study="site", event=event
    )
    fit = bt.fit(bt.Model(trial, **terms), seed=1, progress=False)
    fitted = time.perf_counter()
    bt.transport(fit, bt.Target.from_rows(folder / "target.parquet"), quantity=quantity).summary()
    seconds = f"{fitted - start:.1f} | {time.perf_counter() - fitted:.1f}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"| {name} | {fit.engine}{'' if fit.diagnostics.ok else ', checks failed'} | {seconds} | "
        f"{peak:,.0f} |"
    )


if __name__ == "__main__":
    if sys.argv[1:2] in (["--write"], ["--run"]):
        {"--write": write, "--run": run}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
        sys.exit()
    print("| Case | Engine | Fit, s | Transport, s | Peak MB |\n|---|---|---|---|---|")
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            for step in ("--write", "--run"):
                subprocess.run([sys.executable, __file__, step, case, scratch], check=True)
