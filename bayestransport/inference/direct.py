"""The direct engine: independent draws from the quadratic approximation, weighted to the posterior.

It compiles nothing. It answers only where its checks hold, and otherwise says why not.
"""

import numpy as np

from bayestransport.arrays import Floats
from bayestransport.inference.approximation import Approximation
from bayestransport.inference.diagnostics import Diagnostics
from bayestransport.inference.draws import Draws
from bayestransport.inference.proposal import Proposal
from bayestransport.inference.reweighting import Weights
from bayestransport.model.model import Model

MAX_SCALES = 16
# An arm with fewer events than this, or fewer people without one, has a skewed likelihood.
LEAST_EVENTS = 10
# The weights' effective size must reach this share of the draws asked for.
_LEAST_EFFICIENCY = 0.25
# At this many SDs, the posterior may exceed the approximation by at most this many log units.
_TAIL, _TAIL_EXCESS = 3.5, 2.0
# Operations on factorizations, above which several draws share one setting of the scales.
_BUDGET = 6e10
_MOST_NUMBERS = 50_000_000


class Unsuitable(Exception):
    """The direct engine cannot be trusted on this model. The message is the reason."""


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
    if approximation.inexact:
        count *= _recentre(approximation, count, rng)
    settings, log_weights, coefficients = _propose(approximation, count, rng)
    if approximation.inexact:
        log_weights += _exact_over_quadratic(approximation, coefficients)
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


def _exact_over_quadratic(approximation: Approximation, coefficients: Floats) -> Floats:
    with np.errstate(all="ignore"):
        logs = sum(part.evaluate(coefficients, {}) for part in approximation.inexact)
    steps = coefficients - approximation.centre
    for quadratic in approximation.approximated:
        logs = (
            logs
            - steps @ quadratic.gradient
            + np.einsum("ij,ji->i", steps, quadratic.information @ steps.T) / 2
        )
    return np.asarray(logs)


def _recentre(approximation: Approximation, count: int, rng: np.random.Generator) -> int:
    """Fit the quadratic over the posterior's whole width, not just at its mode, and check it.

    Returns how many times `count` proposals that quadratic will need.
    """
    size = approximation.arrow.size
    noise = rng.standard_normal((size, 32))
    for _ in range(3):
        approximation.expand(approximation.mean(np.hstack([noise, -noise])))
    pilot = approximation.mean(rng.standard_normal((size, 256)))
    logs = _exact_over_quadratic(approximation, pilot)
    _require_light_tails(approximation, pilot)
    efficiency = Weights.from_logs(logs).ess / len(logs)
    if efficiency < 0.03:
        raise Unsuitable("its likelihood is far from quadratic")
    return int(
        np.clip(np.ceil(0.7 / efficiency), 1, max(1, min(6, _MOST_NUMBERS // (count * size))))
    )


def _require_light_tails(approximation: Approximation, pilot: Floats) -> None:
    """Look along the least determined predictions for a tail that the proposals would never reach.

    Weights cannot reveal one: with no draw in it, they look even.
    """
    mean, size = approximation.mean()[0], approximation.arrow.size
    for part in approximation.inexact:
        design = part.watched()
        design = design.take(slice(None, None, max(1, len(design.dense) // 20_000)))
        loosest = np.argsort(design.predict(pilot[:64] - mean).std(axis=0))[-48:]
        rows = np.array([design.take([row]).transposed_times(np.ones(1), size) for row in loosest])
        steps = approximation.covariance_times(rows)
        steps *= _TAIL / np.sqrt(np.maximum((steps * rows).sum(axis=1, keepdims=True), 1e-300))
        excess = _exact_over_quadratic(approximation, np.vstack([mean, mean + steps, mean - steps]))
        if np.nanmax(excess[1:] - excess[0]) > _TAIL_EXCESS:
            raise Unsuitable("some of its groups are sparse, which gives the posterior a long tail")
