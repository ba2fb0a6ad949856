"""NUTS on the PyMC model, through nutpie."""

import timeit
import warnings
from functools import partial
from typing import Any

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc
from threadpoolctl import threadpool_limits

from bayestransport.core.arrays import Floats
from bayestransport.core.progress import working
from bayestransport.core.threads import usable_cores
from bayestransport.regression.direct.approximation import Approximation, constrained
from bayestransport.regression.model import Model
from bayestransport.regression.nuts.compiling import LogDensity, log_density
from bayestransport.regression.nuts.pymc_model import Blueprint, starting_point, stated_priors
from bayestransport.regression.posterior.diagnostics import Diagnostics, check_chains
from bayestransport.regression.posterior.draws import Draws

_STATISTICS = ("diverging", "energy", "depth", "maxdepth_reached", "n_steps", "step_size")
# With fewer events than this in an arm, or with any scale, the sampler takes more care.
_PLENTY_OF_EVENTS = 30
# Seconds for one gradient. Under this, chains on several cores only wait for Python's lock.
_WORTH_SHARING = 3e-5


def _is_slow(density: LogDensity, size: int) -> bool:
    """This sets where the chains run, and changes no draw."""
    return min(timeit.repeat(partial(density, np.zeros(size)), number=1)) > _WORTH_SHARING


def sample(
    model: Model,
    approximation: Approximation,
    draws: int,
    chains: int,
    rng: np.random.Generator,
) -> tuple[Draws, Diagnostics]:
    blueprint = Blueprint.of(model, approximation)
    density, mode = log_density(blueprint), starting_point(model, approximation)
    size, scales = sum(density.sizes.values()), {variable.name for variable in blueprint.parameters}

    def start(seed: int) -> Floats:
        # Chains start apart, so that R-hat can tell whether they meet. A coefficient that is not
        # whitened may be in any units, and stays at its mode.
        jitter = density.split(np.random.default_rng(seed).uniform(-1, 1, size))
        return np.concatenate(
            [mode[n] + 0.3 * z * (n in scales) if n in mode else 2 * z for n, z in jitter.items()]
        )

    problem = from_pyfunc(
        size,
        lambda: density,
        lambda *_: lambda point: {"point": point.copy()},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=start,
    )
    predictor = model.description.predictor
    is_plain = (
        not (predictor.scales or predictor.shrunk or blueprint.special)
        and model.rarer_outcomes.min() >= _PLENTY_OF_EVENTS
    )
    tune = 200 if is_plain else 400

    def count(states: list[Any]) -> None:
        task.done = sum(chain.finished_draws for chain in states)

    # Numba calls SciPy's own BLAS, which is loaded only now.
    with (
        working("NUTS draws", chains * (tune + draws)) as task,
        threadpool_limits(1, user_api="blas"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*chain dimension")  # of a run stopped by Ctrl-C
        trace = nutpie.sample(
            problem,
            draws=draws,
            tune=tune,
            chains=chains,
            cores=min(chains, usable_cores()) if _is_slow(density, size) else 1,
            seed=int(rng.integers(2**63)),
            target_accept=0.8 if is_plain else 0.95,
            save_warmup=False,
            progress_bar=False,
            progress_callback=count,
        )
    # nutpie answers Ctrl-C by returning the draws made so far.
    points = trace["posterior"]["point"].to_numpy() if "posterior" in trace else np.zeros(0)
    if points.shape != (chains, draws, size) or np.isnan(points).any():
        raise KeyboardInterrupt
    sampled = density.split(points.reshape(-1, size))
    sampled |= {
        name: constrained(sampled[name], prior)[0] for name, prior in stated_priors(model).items()
    }
    statistics = {name: trace["sample_stats"][name].to_numpy().ravel() for name in _STATISTICS}
    result = Draws(
        chains,
        blueprint.recover(sampled),
        {p.name: sampled[p.name] for p in model.description.parameters},
        statistics,
    )
    return result, check_chains(result, predictor.width)
