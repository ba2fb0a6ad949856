"""NUTS on the PyMC model, through nutpie. Each structure is compiled once in a process."""

import sys
from collections.abc import Hashable
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
import nutpie

from bayestransport.arrays import Floats
from bayestransport.inference.approximation import Approximation
from bayestransport.inference.diagnostics import Diagnostics, check_chains
from bayestransport.inference.draws import Draws
from bayestransport.inference.pymc_model import Blueprint, Packed, starting_point
from bayestransport.model.model import Model

_MOST_KEPT = 32
_compiled: dict[Hashable, tuple[Any, dict[str, int]]] = {}


def compile_model(blueprint: Blueprint) -> tuple[Any, dict[str, int]]:
    """nutpie's model holding this blueprint's numbers, and the sizes of its free variables."""
    packed = Packed.of(blueprint)
    if packed.structure not in _compiled:
        model = packed.build(blueprint)
        sizes = {variable.name: variable.type.shape[0] for variable in model.free_RVs}
        if len(_compiled) >= _MOST_KEPT:
            del _compiled[next(iter(_compiled))]
        _compiled[packed.structure] = nutpie.compile_pymc_model(model), sizes
    compiled, sizes = _compiled[packed.structure]
    used = {variable.name for variable in compiled.shared_var_keys}
    return compiled.with_data(
        **{name: array for name, array in packed.data.items() if name in used}
    ), sizes


def sample(
    model: Model,
    approximation: Approximation,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[Draws, Diagnostics]:
    blueprint = Blueprint.of(model, approximation)
    compiled, sizes = compile_model(blueprint)
    mode = starting_point(model, approximation)

    def start(seed: int) -> Floats:
        # Chains start apart, so that R-hat can tell whether they meet.
        jitter = np.random.default_rng(seed).uniform
        return np.concatenate(
            [
                mode[n] + jitter(-0.3, 0.3, size) * _spread(blueprint, n)
                if n in mode
                else jitter(-2, 2, size)
                for n, size in sizes.items()
            ]
        )

    predictor = model.description.predictor
    is_plain = not predictor.scales and not blueprint.special and np.min(model.rarer_outcomes) >= 30
    with redirect_stdout(sys.stderr if sys.stdout is sys.__stdout__ else sys.stdout):
        trace = nutpie.sample(
            replace(compiled, initial_point_func=start),
            draws=draws,
            tune=200 if is_plain else 400,
            chains=chains,
            seed=int(rng.integers(2**63)),
            target_accept=0.8 if is_plain else 0.95,
            save_warmup=False,
            progress_bar=progress,
        )
    # nutpie answers Ctrl-C by returning the draws made so far.
    posterior = trace.get("posterior")
    if (
        posterior is None
        or posterior.sizes["draw"] < draws
        or any(posterior[n].isnull().any() for n in sizes)
    ):
        raise KeyboardInterrupt
    sampled = {name: posterior[name].to_numpy().reshape(chains * draws, -1) for name in sizes}
    names = ("diverging", "energy", "depth", "maxdepth_reached", "n_steps", "step_size")
    result = Draws(
        chains,
        blueprint.recover(sampled),
        {variable.name: sampled[variable.name] for variable in blueprint.parameters},
        {name: trace["sample_stats"][name].to_numpy().ravel() for name in names},
    )
    return result, check_chains(result, predictor.width)


def _spread(blueprint: Blueprint, name: str) -> float:
    """How far to move a starting value: less for a coefficient, which may be in any units."""
    return 0.0 if any(variable.name == name for variable in blueprint.special) else 1.0
