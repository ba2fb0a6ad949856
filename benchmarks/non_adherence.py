"""Coverage of the offer's and the compliers' effects, in worlds with a known truth.

python benchmarks/non_adherence.py [--runs 300] [WORLD ...]
"""

import argparse
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bayestransport as bt

# The target's x. The trial's is standard normal.
TARGET = pd.DataFrame({"x": [-0.5, 0.0, 0.5, 1.0, 1.5], "share": [0.1, 0.2, 0.4, 0.2, 0.1]})


@dataclass(frozen=True)
class World:
    """People take the treatment if their keenness passes a bar, which the offer lowers.

    Keenness follows x and an unmeasured u, both of which move the outcome and the effect.
    """

    size: int = 1000
    bars: tuple[float, float] = (np.inf, -0.7)
    outcome: str = "normal"
    groups: int = 1
    trial: dict[str, Any] = field(default_factory=dict)

    def people(self, rng: np.random.Generator, x: np.ndarray, group: np.ndarray) -> pd.DataFrame:
        """Each one's uptake in both arms, and outcome with and without the treatment."""
        size = len(x)
        keener, level, gain = (self.groups > 1) * rng.normal(0, 1, (3, group.max() + 1))[:, group]
        u = rng.normal(size=size)
        keenness = 0.6 * x + u + rng.logistic(size=size) + 0.6 * keener
        eta = 0.5 * x + 0.7 * u + 0.4 * level
        etas = np.array([eta, eta + 1 + 0.4 * x + 0.3 * u + 0.2 * gain])
        outcomes = {
            "normal": etas + rng.normal(size=size),
            "skewed": etas + rng.lognormal(0, 1, size),
            "binary": 1.0 * (rng.random(size) < expit(etas - 1.5)),
        }[self.outcome]
        taken = {f"d{arm}": 1 * (keenness > bar) for arm, bar in enumerate(self.bars)}
        return pd.DataFrame({"x": x, "group": group, "y0": outcomes[0], "y1": outcomes[1]} | taken)

    def rows(self, rng: np.random.Generator) -> pd.DataFrame:
        group = np.arange(self.size) % self.groups
        d = self.people(rng, rng.normal(size=self.size), group)
        d["arm"] = group % 2 if "cluster" in self.trial else rng.integers(2, size=self.size)
        d["took"] = np.where(d.arm, d.d1, d.d0)
        return d.assign(y=np.where(d.took, d.y1, d.y0))[["x", "group", "arm", "took", "y"]]

    def truth(self, size: int = 2_000_000) -> dict[str, float]:
        """In the target, over all the sites that it could be."""
        rng = np.random.default_rng(0)
        d = self.people(rng, rng.choice(TARGET.x, size, p=TARGET.share), np.arange(size))
        offer = float(((d.d1 - d.d0) * (d.y1 - d.y0)).mean())
        return {"target": offer, "compliers": offer / (d.d1 - d.d0).mean()}


WORLDS = {
    "confounded": World(),
    "two-sided": World(bars=(2.0, -1.5)),
    "skewed": World(outcome="skewed"),
    "binary": World(2000, (2.5, -1.0), "binary"),
    "multi-site": World(1200, groups=12, trial={"study": "group"}),
    "clustered": World(1200, groups=40, trial={"cluster": "group"}),
    "weak": World(600, (0.2, -0.2)),
}


def fitted(world: World, rows: pd.DataFrame, received: str | None) -> tuple[bt.Fit, float]:
    start = time.process_time()
    trial = bt.Trial(rows, outcome="y", treatment="arm", received=received, **world.trial)
    fit = bt.fit(bt.Model(trial, modifiers="x"), seed=1, draws=250, progress=False)
    return fit, time.process_time() - start


def run(world: World, runs: int) -> dict[str, float]:
    truth, target = world.truth(), bt.Target.from_shares(TARGET, share="share")
    found = []
    for seed in range(runs):
        rows = world.rows(np.random.default_rng([seed, 1]))
        fit, seconds = fitted(world, rows, "took")
        result = bt.transport(fit, target, unmeasured=None, unsupported="extrapolate")
        row = {"direct": fit.engine == "direct"}
        if seed < 10:
            row["time ratio"] = seconds / fitted(world, rows, None)[1]
        for whom, value in truth.items():
            lower, middle, upper = np.quantile(result.effect(population=whom), [0.025, 0.5, 0.975])
            row[f"{whom} covered"] = lower <= value <= upper
            row[f"{whom} above"] = middle > value
        found.append(row)
    return dict(pd.DataFrame(found).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    for name in options.worlds:
        figures = run(WORLDS[name], options.runs)
        print(f"{name}:", ", ".join(f"{k} {v:.3f}" for k, v in figures.items()), flush=True)
