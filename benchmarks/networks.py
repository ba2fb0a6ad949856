"""CPU seconds for published evidence: fits, node splits and a report. And a null of baseline risk.

python benchmarks/networks.py [CASE ...]
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bayestransport as bt


def timed(name: str, job: Callable[[], Any]) -> Any:
    start = time.process_time()
    done = job()
    print(f"  {name}: {time.process_time() - start:.1f}", getattr(done, "engine", ""), flush=True)
    return done


def network(studies: int, arms: int, level: float, n: int) -> bt.PublishedArms:
    """Half the studies have the control. The others compare any two or three arms."""
    rng, rows = np.random.default_rng(1), []
    effects = np.append(0, rng.normal(0.3, 0.4, arms - 1))
    for study in range(studies):
        own = rng.choice(arms, 2 + (rng.random() < 0.2), replace=False)
        base, age = rng.normal(level, 0.5), rng.normal(55, 4)
        for arm in (0, 1 + study % (arms - 1)) if study < studies // 2 else own:
            risk = expit(base + effects[arm] + rng.normal(0, 0.15))
            rows.append((study, f"t{arm}", rng.binomial(n, risk), n, age, 8))
    table = pd.DataFrame(rows, columns=["study", "arm", "events", "n", "age", "sd"])
    roles = {"study": "study", "treatment": "arm", "events": "events", "n": "n"}
    summaries = {"age": {"mean": "age", "sd": "sd"}}
    return bt.PublishedArms(table, control="t0", better="higher", summaries=summaries, **roles)


def fitted(evidence: Any, **options: Any) -> bt.Fit:
    return timed("fit", lambda: bt.fit(bt.Model(evidence, **options), seed=1, progress=False))


def splits() -> None:
    fit = fitted(network(50, 8, -1, 150))
    print(f"  {len(timed('node_split', lambda: bt.node_split(fit)))} splits")


def report() -> None:
    shared = [[f"t{arm}" for arm in range(1, 11)]]
    fit = fitted(network(150, 11, -1, 200), modifiers="age", same_modifiers=shared)
    target = bt.Target.from_summaries({"age": {"mean": 57, "sd": 7}}, n=500)
    result = timed("transport", lambda: bt.transport(fit, target))
    timed("summary", result.summary)
    with tempfile.TemporaryDirectory() as folder:
        timed("report", lambda: bt.write_report(result, f"{folder}/report.html"))


def odds_ratio() -> None:
    rng, size = np.random.default_rng(1), 40_000
    rows = pd.DataFrame({"x": rng.normal(size=size), "arm": rng.choice(["c", "a"], size)})
    rows["y"] = rng.logistic(size=size) < rows["x"] + 0.7 * (rows["arm"] == "a")
    roles = {"estimate": "ratio", "se": "se", "scale": "odds_ratio", "arm": "b", "versus": "c"}
    summaries = {"x": {"mean": 0.3, "sd": 1}}
    paper = bt.PublishedEffects({"ratio": [2.0], "se": [0.05]}, summaries=summaries, **roles)
    own = bt.Trial(rows, outcome="y", treatment="arm", control="c")
    fitted([own, paper], modifiers="x", same_modifiers=["a", "b"])


def no_baseline_risk() -> None:
    """Sixty studies of 50 an arm, whose true baselines have an SD of 0.1 and change no effect."""
    found, study, arm = [], np.arange(120) // 2, np.arange(120) % 2
    for rng in map(np.random.default_rng, range(10)):
        events = rng.binomial(50, expit(rng.normal(-1, 0.1, 60)[study] + 0.5 * arm))
        table = {"s": study, "t": arm, "r": events, "n": np.full(120, 50)}
        arms = bt.PublishedArms(table, study="s", treatment="t", events="r", n="n")
        fit = bt.fit(bt.Model(arms, baseline_risk=True), seed=1, draws=100, progress=False)
        slope = fit.idata.posterior["baseline_slope"].to_numpy()
        control, treated = np.log((events + 0.5) / (50.5 - events)).reshape(-1, 2).T
        observed = np.polyfit(control, treated - control, 1)[0]
        found.append((observed, slope.mean(), slope.std(), 0.025 < (slope < 0).mean() < 0.975))
    print("  observed {:.2f}; model {:.2f}, SD {:.2f}; {:.0%} cover 0".format(*np.mean(found, 0)))


CASES = {
    "50 studies": splits,
    "150 studies": report,
    "30 sparse studies": lambda: fitted(network(30, 6, -4, 60)),
    "an odds ratio beside 40,000 rows": odds_ratio,
    "no baseline risk": no_baseline_risk,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    for name in sys.argv[1:] or CASES:
        print(name)
        CASES[name]()
