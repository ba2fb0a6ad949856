"""The direct engine: independent draws from the quadratic approximation, weighted to the posterior.

It compiles nothing. It answers only where its checks hold, and otherwise says why not.
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.regression.direct.approximation import Approximation
from bayestransport.regression.direct.chains import run_chains
from bayestransport.regression.direct.deferral import deferred
from bayestransport.regression.direct.family_parameters import FamilyProposal
from bayestransport.regression.direct.given_slope import GivenSlope
from bayestransport.regression.direct.local_scales import middle_row
from bayestransport.regression.direct.parts import OnePart, independent_parts
from bayestransport.regression.direct.proposal import Proposal, Unsuitable
from bayestransport.regression.direct.skewness import Stretch, exact_over_quadratic
from bayestransport.regression.direct.thinning import thinned
from bayestransport.regression.model import Model
from bayestransport.regression.posterior.diagnostics import Diagnostics
from bayestransport.regression.posterior.draws import Draws
from bayestransport.regression.posterior.reweighting import Weights
from bayestransport.regression.structure.predictor import SLOPE

MAX_SCALES = 16
# The weights' effective size must reach this share of the draws asked for.
_LEAST_EFFICIENCY = 0.25
# And a deferred part's weights must keep this share of them.
_LEAST_KEPT = 0.8
# A tail that was not stretched may exceed the approximation by at most this many log units.
_TAIL_EXCESS = 1.5
# The SD of a row's log odds or log mean, past which its likelihood is a wall beside a plain.
_WALL = 2.0
# Nanoseconds of factorization, above which several draws share one setting of the scales.
_BUDGET, _SHRUNK_BUDGET = 2e8, 5e7
# The local scales' chains, their sweeps of warm-up, and the settings that share one draw of them.
_CHAINS, _WARM_UP, _SHARING = 100, 15, 2
_MOST_NUMBERS, _MOST_TIMES, _MOST_SHRUNK_TIMES = 50_000_000, 6, 16
# Weights move a mean by at most their own SD, in posterior SDs. If that is well under the Monte
# Carlo error among the first draws, as with very many rows, the others are not weighed.
_PILOT, _NEGLIGIBLE = 256, 0.01
# A round of recentring that moves the mean by fewer SDs than this is the last.
_SETTLED = 0.4
# How many times the draws are proposed in each attempt.
_RETRIES = (1, 3, 8)


@dataclass(frozen=True, eq=False)
class _Weighted:
    """Proposals: the scales' settings, the family's, the coefficients and their weights."""

    settings: Floats
    own: Floats
    coefficients: Floats
    weights: Weights
    chain_ess: float | None = None


def require_suitable(model: Model) -> None:
    """Rule out, from the model's structure alone, what the direct engine does not do."""
    description = model.description
    for block in description.predictor.blocks:
        if not block.is_normal:
            raise Unsuitable(f"the prior for {block.name} is not Normal")
    if len(description.predictor.scales) > MAX_SCALES:
        raise Unsuitable(f"it has more than {MAX_SCALES} scales")


def sample(
    approximation: Approximation, draws: int, chains: int, rng: np.random.Generator
) -> tuple[Draws, Diagnostics]:
    """Draw from the posterior, or raise `Unsuitable` where a check fails."""
    if parts := independent_parts(approximation):
        return _joined(parts, [_sample(part, draws, chains, rng) for part in parts])
    if (both := deferred(approximation, rng)) is not None:
        found, checks = _sample(both[0], draws, chains, rng)
        weights = Weights.from_logs(both[1].log_weights(found.coefficients))
        if weights.is_reliable(_LEAST_KEPT * len(found)):
            kept = weights.resample(len(found), rng)
            parameters = {name: values[kept] for name, values in found.parameters.items()}
            name = "ess_bulk" if checks.weight_ess is None else "weight_ess"
            checks = replace(checks, **{name: getattr(checks, name) * weights.ess / len(found)})
            return Draws(chains, found.coefficients[kept], parameters), checks
    return _sample(approximation, draws, chains, rng)


def _joined(
    parts: list[OnePart], found: list[tuple[Draws, Diagnostics]]
) -> tuple[Draws, Diagnostics]:
    """Independent parts' draws side by side, with the worst of their checks."""
    order = np.argsort(np.concatenate([part.columns for part in parts]))
    coefficients = np.hstack([draws.coefficients for draws, _ in found]).take(order, axis=1)
    parameters = {name: own for draws, _ in found for name, own in draws.parameters.items()}
    draws = replace(found[0][0], coefficients=coefficients, parameters=parameters)
    checks = [own for _, own in found]
    ess = min(own.weight_ess or own.ess_bulk or 0.0 for own in checks)
    shapes = [own.pareto_k for own in checks if own.pareto_k is not None]
    if len(shapes) < len(checks):
        return draws, Diagnostics("direct", len(draws), ess_bulk=ess)
    return draws, Diagnostics("direct", len(draws), weight_ess=ess, pareto_k=max(shapes))


def _sample(
    approximation: Approximation, draws: int, chains: int, rng: np.random.Generator
) -> tuple[Draws, Diagnostics]:
    wanted = draws * chains
    count = max(wanted, 1000)
    if (products := approximation.predictor.products) is not None:
        family = FamilyProposal.adapt(approximation, rng)
        approximation = GivenSlope(approximation, products)
        found = _from_chains(replace(family, approximation=approximation), count, rng)
    elif approximation.inexact:
        found = _inexact(approximation, count, rng)
    else:
        found = _exact(approximation, count, rng)
    weights = found.weights
    kept = weights.resample(wanted, rng)
    parameters, _ = approximation.hyperparameters.constrain(found.settings[kept])
    parameters |= approximation.plugged.constrain(found.own[kept])[0]
    parameters.pop(SLOPE, None)  # it is among the coefficients
    if found.chain_ess is None:
        ess = min(weights.ess, float(wanted))
        diagnostics = Diagnostics("direct", wanted, weight_ess=ess, pareto_k=weights.pareto_k)
    else:
        diagnostics = Diagnostics("direct", wanted, ess_bulk=min(found.chain_ess, float(wanted)))
    return Draws(chains, found.coefficients[kept], parameters), diagnostics


def _exact(approximation: Approximation, count: int, rng: np.random.Generator) -> _Weighted:
    """Draws under the quadratic, which are the posterior's if the likelihood is one."""
    for times in _RETRIES if approximation.predictor.shrunk else _RETRIES[:2]:
        settings, logs, coefficients = _propose(approximation, count * times, rng)
        weights = Weights.from_logs(logs)
        if weights.is_reliable(_LEAST_EFFICIENCY * count):
            return _Weighted(settings, settings[:, :0], coefficients, weights)
        # With few rows the local scales depend on where the unknowns are held.
        approximation.setting = (weights.values @ settings)[: len(approximation.setting)]
    raise Unsuitable(
        f"its weights are too uneven (effective size {weights.ess:,.0f} of {len(logs):,}, "
        f"Pareto k {weights.pareto_k:.2f})"
    )


def _inexact(approximation: Approximation, count: int, rng: np.random.Generator) -> _Weighted:
    """Weighted draws where those will serve, and else chains."""
    has_wall, predictor = _has_wall(approximation), approximation.predictor
    family = FamilyProposal.adapt(approximation, rng)
    # Chains move local scales slowly, and a shrunk model's wall is often only a far row's curve.
    if has_wall and (predictor.scales or not predictor.shrunk):
        return _from_chains(family, count, rng)
    at_mode = replace(family, approximation=copy(approximation))
    _recentre(approximation, rng)
    if has_wall and _has_wall(approximation):
        return _from_chains(at_mode, count, rng)
    return _weighted(family, count, rng) or _from_chains(
        at_mode if has_wall else family, count, rng
    )


def _weighted(family: FamilyProposal, count: int, rng: np.random.Generator) -> _Weighted | None:
    """Draws weighted to the exact likelihood, unless a tail is too long or the weights uneven."""
    approximation, size = family.approximation, family.approximation.arrow.size
    pilot = approximation.mean(rng.standard_normal((size, _PILOT)))
    stretch = Stretch.search(approximation, pilot)
    logs = stretch.weigh(pilot, np.tile(approximation.setting, (_PILOT, 1)), family, rng)[2]
    if not (stretch.profiles or family.proposal) and _is_negligible(logs):
        found = _exact(approximation, count, rng)
        # These vary in their scales too, as the pilot does not.
        some = found.coefficients[:: len(found.coefficients) // _PILOT]
        if not found.settings.size or _is_negligible(exact_over_quadratic(approximation, some)):
            return found
    efficiency = Weights.from_logs(logs).ess / _PILOT
    if stretch.excess > _TAIL_EXCESS or not efficiency >= 0.03:
        return None
    # Pareto k is noisy, and more draws settle it sooner than chains would.
    most = _MOST_SHRUNK_TIMES if approximation.predictor.shrunk else _MOST_TIMES
    most = max(1, min(most, _MOST_NUMBERS // (count * size)))
    for times in sorted({min(more * math.ceil(0.7 / efficiency), most) for more in _RETRIES[:2]}):
        settings, logs, coefficients = _propose(approximation, count * times, rng)
        coefficients, own, corrections = stretch.weigh(coefficients, settings, family, rng)
        weights = Weights.from_logs(logs + corrections)
        if weights.is_reliable(_LEAST_EFFICIENCY * count):
            return _Weighted(settings, own, coefficients, weights)
    return None


def _is_negligible(logs: Floats) -> bool:
    return bool(np.isfinite(logs).all() and logs.std() < _NEGLIGIBLE)


def _from_chains(family: FamilyProposal, count: int, rng: np.random.Generator) -> _Weighted:
    whole, least = family.approximation, _LEAST_EFFICIENCY * count
    start = _exact(whole, count, rng)
    chosen = start.weights.resample(count, rng)
    fewer = thinned(whole, start.coefficients[chosen[:: count // 64]], rng)
    for rows, kept in ([(fewer, _LEAST_KEPT)] if fewer else []) + [(whole, 1.0)]:
        on_rows, pool = replace(family, approximation=rows), start.settings[chosen]
        (settings, own, coefficients), ess = run_chains(on_rows, pool, count, least / kept, rng)
        if not ess >= least:
            raise Unsuitable(f"its chains mix too slowly (effective size {ess:,.0f} of {count:,})")
        logs = np.zeros(len(settings))
        if rows is not whole:
            logs = exact_over_quadratic(whole, coefficients)
            logs -= exact_over_quadratic(rows, coefficients)
        weights = Weights.from_logs(logs)
        if weights.is_reliable(max(_LEAST_KEPT, least / ess) * len(logs)):
            break
    ess *= weights.ess / len(logs)
    if pool.size:  # then the pool's own error adds to the chains'
        ess = 1 / (1 / ess + 1 / start.weights.ess)
    return _Weighted(settings, own, coefficients, weights, ess)


def _has_wall(approximation: Approximation) -> bool:
    """Whether a group with no events has a wide prior, whose far tail no weight would reveal."""
    link = approximation.description.link
    if link.name == "identity":
        return False
    noise = np.random.default_rng(0).standard_normal((approximation.arrow.size, 64))
    draws = approximation.mean(noise)
    steps = draws - approximation.mean()
    designs = (design for part in approximation.inexact for design in part.watched())
    widest = max(np.max(sum(design.predict(step) ** 2 for step in steps)) for design in designs)
    if np.sqrt(widest / len(steps)) <= _WALL * link.logit_equivalent:
        return False
    with np.errstate(invalid="ignore"):
        return not exact_over_quadratic(approximation, draws).std() < 1


def _propose(
    approximation: Approximation, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Settings, their log weights and coefficients, one row per proposal."""
    is_shrunk = bool(approximation.predictor.shrunk)
    if not (len(approximation.setting) or is_shrunk):
        _, coefficients = approximation.draw(np.zeros((1, 0)), count, rng)
        return np.zeros((count, 0)), np.zeros(count), coefficients
    cost = count * approximation.arrow.cost / (_SHRUNK_BUDGET if is_shrunk else _BUDGET)
    each = int(np.clip(np.ceil(cost), 1, max(1, count // 1000)))
    count = -(-count // each)
    settings = np.zeros((count, 0))
    if is_shrunk:
        chains = approximation.local_scales(_CHAINS, rng)
        chains.run(_WARM_UP)
        settings = chains.run(-(-count // (_SHARING * _CHAINS)))
    if not len(approximation.setting):  # then the local scales are already from their posterior
        each *= _SHARING
        coefficients = approximation.draw(settings, each, rng)[1]
        return np.repeat(settings, each, axis=0), np.zeros(len(coefficients)), coefficients
    settings, log_proposal = _with_unknowns(approximation, settings, count, rng)
    log_density, coefficients = approximation.draw(settings, each, rng)
    logs = np.repeat(log_density - log_proposal, each)
    return np.repeat(settings, each, axis=0), logs, coefficients


def _with_unknowns(
    approximation: Approximation, local: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Settings with the unknowns drawn beside any local scales, and their log density.

    The local scales came from their posterior at the unknowns' mode. Their own prior is left out
    here as it is from `log_density`, and so cancels in the weights.
    """
    mode, density = approximation.setting, approximation.log_density_at
    log_local = density(mode[None], local) if local.size else np.zeros(len(local))
    # Residual SDs alone are nearly independent, so their profiles are enough.
    rounds = 2 if approximation.predictor.scales or not local.size else 0
    given = partial(density, local=middle_row(local, log_local))
    proposal = Proposal.adapt(given, mode, approximation.curvature, rng, rounds=rounds)
    _, hyperparameters, log_proposal = proposal.draw(count, rng)
    shared = np.arange(count) * len(local) // count
    return np.hstack([hyperparameters, local[shared]]), log_proposal + log_local[shared]


def _recentre(approximation: Approximation, rng: np.random.Generator) -> None:
    """Fit the quadratic over the posterior's whole width, not just at its mode."""
    noise = rng.standard_normal((approximation.arrow.size, 32))
    for _ in range(3):
        approximation.expand(approximation.mean(np.hstack([noise, -noise])))
        if approximation.distance(approximation.mean()[0]) < _SETTLED:
            break
