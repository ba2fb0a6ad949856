"""The direct engine: independent draws from the quadratic approximation, weighted to the posterior.

It compiles nothing. It answers only where its checks hold, and otherwise says why not.
"""

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.regression.direct.approximation import Approximation
from bayestransport.regression.direct.proposal import Proposal, Unsuitable
from bayestransport.regression.direct.skewness import Stretch
from bayestransport.regression.model import Model
from bayestransport.regression.posterior.diagnostics import Diagnostics
from bayestransport.regression.posterior.draws import Draws
from bayestransport.regression.posterior.reweighting import Weights

MAX_SCALES = 16
# An arm with fewer events than this, or fewer people without one, has a skewed likelihood.
LEAST_EVENTS = 10
# The weights' effective size must reach this share of the draws asked for.
_LEAST_EFFICIENCY = 0.25
# A tail that was not stretched may exceed the approximation by at most this many log units.
_TAIL_EXCESS = 1.5
# Nanoseconds of factorization, above which several draws share one setting of the scales.
_BUDGET = 3e9
_MOST_NUMBERS = 50_000_000


def require_suitable(model: Model) -> None:
    """Rule out, from the model's structure alone, what the direct engine does not do."""
    description = model.description
    if not description.family.direct:
        raise Unsuitable(f"the {description.family_name} family has no quadratic form")
    for block in description.predictor.blocks:
        if not block.is_normal:
            raise Unsuitable(f"the prior for {block.name} is not Normal")
    if len(description.predictor.scales) > MAX_SCALES:
        raise Unsuitable(f"it has more than {MAX_SCALES} scales")
    for arm, events in zip(description.arms, model.rarer_outcomes, strict=True):
        if events < LEAST_EVENTS:
            raise Unsuitable(f"arm {arm!r} is sparse: its rarer outcome occurs {events:.0f} times")


def sample(
    approximation: Approximation, draws: int, chains: int, rng: np.random.Generator
) -> tuple[Draws, Diagnostics]:
    """Draw from the posterior, or raise `Unsuitable` where a check fails."""
    wanted = draws * chains
    count = max(wanted, 1000)
    stretch, times = _recentre(approximation, count, rng) if approximation.inexact else (None, 1)
    settings, log_weights, coefficients = _propose(approximation, count * times, rng)
    if stretch is not None:
        coefficients, corrections = stretch.weigh(coefficients, settings)
        log_weights += corrections
    weights = Weights.from_logs(log_weights)
    if not weights.is_reliable(_LEAST_EFFICIENCY * max(wanted, 1000)):
        raise Unsuitable(
            f"its weights are too uneven (effective size {weights.ess:,.0f} of "
            f"{len(log_weights):,}, Pareto k {weights.pareto_k:.2f})"
        )
    kept = weights.resample(wanted, rng)
    parameters, _ = approximation.unknowns.constrain(settings[kept])
    ess = min(weights.ess, float(wanted))
    diagnostics = Diagnostics("direct", wanted, weight_ess=ess, pareto_k=weights.pareto_k)
    return Draws(chains, coefficients[kept], parameters), diagnostics


def _propose(
    approximation: Approximation, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Settings, their log weights and coefficients, one row per proposal."""
    if not len(approximation.setting):
        _, coefficients = approximation.draw(np.zeros((1, 0)), count, rng)
        return np.zeros((count, 0)), np.zeros(count), coefficients
    proposal = Proposal.adapt(
        approximation.log_density, approximation.setting, approximation.curvature, rng
    )
    each = int(
        np.clip(np.ceil(count * approximation.arrow.cost / _BUDGET), 1, max(1, count // 1000))
    )
    _, settings, log_proposal = proposal.draw(-(-count // each), rng)
    log_density, coefficients = approximation.draw(settings, each, rng)
    return (
        np.repeat(settings, each, axis=0),
        np.repeat(log_density - log_proposal, each),
        coefficients,
    )


def _recentre(
    approximation: Approximation, count: int, rng: np.random.Generator
) -> tuple[Stretch, int]:
    """Fit the quadratic over the posterior's whole width, not just at its mode, and mend its tails.

    Also returns how many times `count` proposals that will need.
    """
    size = approximation.arrow.size
    noise = rng.standard_normal((size, 32))
    for _ in range(3):
        approximation.expand(approximation.mean(np.hstack([noise, -noise])))
    pilot = approximation.mean(rng.standard_normal((size, 256)))
    stretch, excess = Stretch.search(approximation, pilot)
    if excess > _TAIL_EXCESS:
        raise Unsuitable("many of its groups are sparse, which gives the posterior long tails")
    _, logs = stretch.weigh(pilot, np.tile(approximation.setting, (len(pilot), 1)))
    efficiency = Weights.from_logs(logs).ess / len(logs)
    if efficiency < 0.03:
        raise Unsuitable("its likelihood is far from quadratic")
    return stretch, int(
        np.clip(np.ceil(0.7 / efficiency), 1, max(1, min(6, _MOST_NUMBERS // (count * size))))
    )
