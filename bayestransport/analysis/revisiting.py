"""Going back to a result's target and arms, for the questions that need more than its means."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, BayesTransportWarning
from bayestransport.effects.preparation import place
from bayestransport.effects.result import Result
from bayestransport.effects.standardize import Scenario
from bayestransport.effects.summary import estimates
from bayestransport.populations.population import Population
from bayestransport.populations.target import Target
from bayestransport.tables.labels import Label


@contextmanager
def quietly() -> Iterator[None]:
    """Do again what has warned once already."""
    with warnings.catch_warnings(action="ignore", category=BayesTransportWarning):
        yield


def own_target(result: Result, target: Target | None) -> Target | None:
    """The result's target, or the one passed for a loaded result once it proves the same."""
    if target is None or target is result.target:
        return result.target
    if isinstance(target, Target):
        with quietly():
            placed = place(result.fit, target, result.request)
        if placed.population.digest == result.placement.population.digest:
            return target
    raise BayesTransportError(
        "target= is not the Target that this result was made for. Pass the same one, or call "
        "transport(result.fit, target) for a new result."
    )


def covered(result: Result) -> Floats:
    """1 at the target's points that the result is about."""
    return np.asarray(result.placement.supported | (not result.is_restricted), dtype=float)


def as_fitted(result: Result, population: Population) -> Scenario:
    """The trial's own model in a population: no delta, baseline or pilot."""
    request = result.request
    return Scenario(
        result.description, result.fit.draws, population, request.quantity, request.seed
    )


def signs_of(
    result: Result, scale: str, arm: Label | None, versus: Label | None
) -> dict[str, dict[int, float]]:
    """Each contrast by name, as the sign with which each of its arms enters."""
    named = estimates(result, scale, arm, versus)
    for estimate in named.values():
        estimate(result.means["statistical"])  # refuses a scale that does not suit
    if len(result.description.arms) == 1:
        return {name: {0: 1.0} for name in named}
    treated, control = result.compared(arm, versus)
    return {name: {own: 1.0, control: -1.0} for name, own in zip(named, treated, strict=True)}


def scale_of(result: Result, scale: str | None, *, in_trial: bool = False) -> str:
    """The scale's own name, or the result's default. Published effects give the trial only one."""
    if in_trial and result.description.only_scale:
        scale = scale or result.description.only_scale
        result.require_published_scale(scale)
    return result.scale_named(scale or result.natural_scale).name
