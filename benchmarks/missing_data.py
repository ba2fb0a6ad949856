"""Coverage of the transported effect when a trial has blanks, in worlds with a known truth.

python benchmarks/missing_data.py [--runs 200] [WORLD ...]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayestransport as bt


class World(NamedTuple):
    """The trial whole and with blanks, the arguments of `Trial` and `Model`, and the answer."""

    whole: pd.DataFrame
    holed: pd.DataFrame
    trial: dict[str, Any]
    model: dict[str, Any]
    target: dict[str, Any]
    truth: float


def people(rng: np.random.Generator, n: int) -> pd.DataFrame:
    z = rng.normal(size=n)
    return pd.DataFrame({"z": z, "x": z / 2 + rng.normal(0, 0.87, n), "arm": rng.integers(0, 2, n)})


def blanked(rows: pd.DataFrame, rng: np.random.Generator, **logits: Any) -> pd.DataFrame:
    return rows.assign(
        **{name: rows[name].mask(rng.random(len(rows)) < expit(at)) for name, at in logits.items()}
    )


TERMS, AT = {"modifiers": "x", "prognostic": "z"}, {"x": 1.0, "z": 0.5}


def confounded(rng: np.random.Generator) -> World:
    """The arm follows x and z, and x goes blank with the outcome."""
    d = people(rng, 600)
    d["arm"] = 1 * (rng.random(len(d)) < expit(0.7 * d.x + 0.4 * d.z))
    d["y"] = d.x + d.z + d.arm * (1 + d.x / 2) + rng.normal(size=len(d))
    diagram = bt.SelectionDiagram("x -> arm; z -> arm; z -> x; x -> y; z -> y; arm -> y; S -> x")
    holed = blanked(d, rng, x=0.5 * d.y - 1.3)
    return World(d, holed, {"observational": True}, TERMS | {"diagram": diagram}, AT, 1.5)


def skewed(rng: np.random.Generator) -> World:
    """A lognormal modifier and skewed noise."""
    d = people(rng, 600)
    d["x"] = np.exp(0.7 * d.x)
    d["y"] = d.x / 2 + d.z + d.arm * (1 + d.x / 2) + rng.exponential(size=len(d))
    return World(d, blanked(d, rng, x=0.4 * d.y - 2), {}, TERMS, {"x": 2.0, "z": 0.5}, 2.0)


def sites(rng: np.random.Generator) -> World:
    """Twelve sites that differ in covariates, baseline, effect and their share of blanks."""
    d = people(rng, 720).assign(site=np.arange(720) % 12)
    centre, baseline, effect, blanks = rng.normal(size=(4, 12))[:, d.site]
    d["x"] += centre / 2
    d["y"] = baseline + d.x + d.z + d.arm * (1 + effect / 4 + d.x / 2) + rng.normal(size=len(d))
    holed = blanked(d, rng, x=blanks + 0.3 * d.y - 1.5)
    return World(d, holed, {"study": "site"}, TERMS, AT, 1.5)


def interacting(rng: np.random.Generator) -> World:
    """The effect follows a square and a product of the incomplete column."""
    d = people(rng, 800)
    d["y"] = d.x + d.z + d.arm * (1 + 0.4 * d.x**2 + 0.5 * d.x * d.z) + rng.normal(size=len(d))
    terms = {"modifiers": ["x:z", "I(x**2)"]}
    return World(d, blanked(d, rng, x=0.3 * d.y - 1.3), {}, terms, {"x": 1.2, "z": 1.0}, 2.176)


def binary(rng: np.random.Generator) -> World:
    """A yes-or-no outcome, with which both covariates go blank."""
    d = people(rng, 800)
    d["y"] = 1 * (rng.random(len(d)) < expit(d.x / 2 + d.z / 2 - 1 + d.arm * (0.5 + d.x / 2)))
    holed = blanked(d, rng, x=d.y * d.arm - 1.5, z=-d.y - 1.2)
    return World(d, holed, {}, TERMS, AT, float(expit(0.75) - expit(-0.25)))


def dropout(rng: np.random.Generator) -> World:
    """Treated people who do badly early on leave, and the early reading is auxiliary."""
    d = people(rng, 600)
    d["early"] = d.arm / 2 + d.x / 2 + rng.normal(size=len(d))
    d["y"] = d.z + d.early + d.arm * (0.5 + d.x / 2) + rng.normal(0, 0.7, len(d))
    holed = blanked(d, rng, y=-1.2 * d.early * d.arm - 0.8, x=-2)
    return World(d, holed, {"auxiliary": "early"}, TERMS, AT, 1.5)


def many(rng: np.random.Generator) -> World:
    """A tenth of each of twelve covariates is blank."""
    x = pd.DataFrame(rng.normal(size=(1000, 1)) / 2 + rng.normal(0, 0.87, (1000, 12)))
    d = x.add_prefix("x").assign(arm=rng.integers(0, 2, 1000))
    d["y"] = x.sum(axis=1) / 5 + d.arm * (1 + d.x0 / 2) + rng.normal(size=len(d))
    at = dict.fromkeys(d.columns[:12], 0.3)
    return World(d, blanked(d, rng, **dict.fromkeys(at, -2.2)), {}, {"modifiers": [*at]}, at, 1.15)


WORLDS: dict[str, Callable[[np.random.Generator], World]] = {
    world.__name__: world
    for world in (confounded, skewed, sites, interacting, binary, dropout, many)
}


def measure(world: World, rows: pd.DataFrame, seed: int) -> dict[str, float]:
    start = time.process_time()
    trial = bt.Trial(rows, outcome="y", treatment="arm", **world.trial)
    fit = bt.fit(bt.Model(trial, **world.model), seed=seed, draws=250)
    seconds = time.process_time() - start
    target = bt.Target.from_shares(pd.DataFrame([world.target | {"share": 1}]), share="share")
    result = bt.transport(fit, target, unmeasured=None, unsupported="extrapolate")
    effects = result.effect().to_numpy()
    lower, upper = np.quantile(effects, [0.025, 0.975])
    found = {"error": effects.mean() - world.truth, "sd": effects.std()}
    return found | {"covered": float(lower < world.truth < upper), "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--whole", type=int, default=20, help="runs on the complete data too")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    for name in arguments.worlds:
        worlds = [WORLDS[name](np.random.default_rng(seed)) for seed in range(arguments.runs)]
        holed = pd.DataFrame([measure(w, w.holed, seed) for seed, w in enumerate(worlds)])
        first = worlds[: arguments.whole]
        whole = pd.DataFrame([measure(w, w.whole, seed) for seed, w in enumerate(first)])
        ratios, spread = (holed / whole).median(), holed["error"].std()
        moved = (holed["error"] - whole["error"]).mean()
        print(
            f"{name}: covered {holed['covered'].mean():.1%}, "
            f"bias {holed['error'].mean() / spread:+.2f} SE, "
            f"SD over error {holed['sd'].mean() / spread:.2f}; against complete data, moved "
            f"{moved / spread:+.2f} SE, SD x{ratios['sd']:.2f}, time x{ratios['seconds']:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
