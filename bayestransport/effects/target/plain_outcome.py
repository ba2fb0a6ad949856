"""A target for any model of a plain outcome, whose user averages statistics of their own."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import CHUNK, Floats, slices
from bayestransport.core.lazy import Lazy
from bayestransport.effects.intervals import delta_components
from bayestransport.effects.quantities.quantity import Posterior
from bayestransport.effects.request import Delta, Request
from bayestransport.effects.target.preparation import PreparedTarget
from bayestransport.effects.target.segments import Segments
from bayestransport.effects.updates.delta import Component
from bayestransport.populations.population import Population
from bayestransport.populations.resolve import resolve
from bayestransport.populations.support.account import Support
from bayestransport.populations.support.rule import SupportRule
from bayestransport.populations.target import Target
from bayestransport.regression.description import Description
from bayestransport.regression.posterior.draws import Draws
from bayestransport.tables.formulas.expressions import condition

_CHOICES = (
    "Choose unsupported='restrict' to narrow the claim to the rest, or "
    "unsupported='extrapolate' to trust the source's trends there."
)


@dataclass(frozen=True, eq=False)
class PlainTarget:
    """The target's points, their support and delta, as `transport` would have them."""

    description: Description
    draws: Draws
    request: Request
    prepared: PreparedTarget

    @classmethod
    def of(
        cls,
        description: Description,
        draws: Draws,
        target: Target,
        rule: SupportRule,
        *,
        unmeasured: Delta,
        unsupported: str | None,
        seed: int,
    ) -> "PlainTarget":
        """The points are calibrated to each of the model's linear predictors."""
        request = Request.checked(
            description, unmeasured=unmeasured, unsupported=unsupported, seed=seed
        )

        def probe(frame: pd.DataFrame, rows: slice) -> Floats:
            posterior = Posterior.of(description, draws.take(rows))
            return np.asarray(description.outcome_model.predict([frame], None, posterior)[0]).T

        reference = description.reference
        segments = Segments(description.informants, rule, request.conditions)
        population = resolve(target, reference, probe=probe, segment=segments, seed=seed)
        population, support = segments.judged(population, target, probe)
        for text in request.conditions:  # names a misspelt label
            condition(text, population.points, argument="where")
        parts = segments.read(population)
        own = Lazy(partial(replace, population))  # no trial lies behind it
        prepared = PreparedTarget(population, own, *parts, support, None, reference.columns, "", ())
        return cls(description, draws, request, prepared)

    @property
    def population(self) -> Population:
        return self.prepared.population

    @property
    def support(self) -> Support:
        return self.prepared.support

    @property
    def supported(self) -> NDArray[np.bool]:
        return self.prepared.supported

    @property
    def is_restricted(self) -> bool:
        return self.request.unsupported == "restrict" and not self.supported.all()

    @property
    def regions(self) -> dict[str, Floats]:
        """For each `where` of a component of delta, 1 at the points that it covers."""
        return self.prepared.regions

    @property
    def delta(self) -> list[Component]:
        return delta_components(self.description, self.prepared, self.request)

    def judge_support(self) -> list[str]:
        """Refuse what `unsupported=` does not allow, and return the warnings for what it does."""
        choice = self.request.unsupported
        if choice is None and not self.supported.any():
            choice = "restrict"  # nothing is established, which says more than the list of choices
        return self.support.judge(self.prepared.reasons, choice, "source", _CHOICES)

    def averages(self, columns: Floats, part: Floats) -> Floats:
        """Draws of the mean of points by `columns` in a part. Every call sees the same shares."""
        columns, own = columns * part[:, None], self.population.shares
        drawn = []
        for rows in slices(len(self.draws), max(8, 8 * CHUNK // len(part))):
            rng = np.random.default_rng([self.request.seed, 4, rows.start])
            shares = own.draw(rng, rows.stop - rows.start)
            shares[shares @ part <= 0] = own.mean  # A survey's replicate can miss a small part.
            drawn.append(shares @ columns / (shares @ part)[:, None])
        return np.concatenate(drawn)
