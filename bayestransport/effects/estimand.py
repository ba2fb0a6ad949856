"""The transported quantity: all that an analysis, a plot or a report sees of a result."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, require_choice, warn
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects import intervals
from bayestransport.effects.arm_means import Estimate, Shift
from bayestransport.effects.groups.compliers import weak_instrument
from bayestransport.effects.measure import Measure
from bayestransport.effects.request import Request
from bayestransport.effects.standardize import Scenario
from bayestransport.effects.target.head_to_head import (
    HEAD_TO_HEAD,
    compared_means,
    own_means,
    with_arms,
)
from bayestransport.effects.target.preparation import PreparedTarget, prepare_target
from bayestransport.effects.updates.assumptions import Baseline, Unmeasured
from bayestransport.effects.updates.delta import Component
from bayestransport.populations.population import Population
from bayestransport.populations.support.account import Support
from bayestransport.populations.target import Target
from bayestransport.regression.description import Description
from bayestransport.regression.fitting import Fit

INTERVALS = ("statistical", "total")


@dataclass(frozen=True, eq=False, repr=False)
class Estimand(Measure):
    """Draws of each arm's mean in one target, what is known of them, and ways to compute more.

    Only `effects/` reads `request`, `prepared`, `scenarios` and `means`.

    Attributes
    ----------
    scenarios
        What each interval was computed from.
    means
        Arm means as draws by arms: for the trial, each interval, and each step between them.
    target
        None once loaded from a file.
    """

    prepared: PreparedTarget
    scenarios: dict[str, Scenario]
    means: Mapping[str, Floats]
    cautions: tuple[str, ...]
    pilot_check: pd.DataFrame | None = None
    target: Target | None = field(default=None, metadata={"stored": False})

    @classmethod
    @one_blas_thread()
    def of(
        cls,
        fit: Fit,
        target: Target | None,
        request: Request,
        prepared: PreparedTarget | None = None,
        scenarios: dict[str, Scenario] | None = None,
    ) -> "Estimand":
        """Carry out a checked request, reusing any `prepared` and whole target's `scenarios`."""
        request = replace(request, quantity=request.quantity.fitted(fit, request.seed))
        request.quantity.check(fit.description)  # a refusal comes before the work
        if prepared is None:
            assert target is not None
            prepared = prepare_target(fit, target, request)
        cautions, check = intervals.cautions_of(fit.description, prepared, request), None
        if scenarios is None:
            whole = intervals.updated(fit, prepared.within or prepared, request, request.updates)
            scenarios, check = whole.scenarios, whole.check
            cautions += whole.warnings
        scenarios = intervals.narrowed(scenarios, prepared, request)
        means = intervals.all_means(fit, scenarios, prepared, request)
        cautions += weak_instrument(means)
        return cls(
            fit, request, prepared, scenarios, means, tuple(map(warn, cautions)), check, target
        )

    # For whom.

    @property
    def population(self) -> Population:
        """The target's points and their shares."""
        return self.prepared.population

    @property
    def whole_population(self) -> Population:
        """The same, or for one profile the target that it lies in."""
        return (self.prepared.within or self.prepared).population

    @property
    def is_profile(self) -> bool:
        return self.prepared.within is not None

    @property
    def is_restricted(self) -> bool:
        return self.request.unsupported == "restrict" and not self.prepared.supported.all()

    @property
    def included(self) -> NDArray[np.bool]:
        """The points that the answer is about."""
        return intervals.included(self.prepared, self.request)

    @property
    def support(self) -> Support:
        return self.prepared.support

    @property
    def name(self) -> str:
        return self.name_of("supported") if self.is_restricted else self.population.name

    def name_of(self, population: str) -> str:
        """The name of the "target", the "trial" or the "supported" part."""
        if population == "supported":
            return f"{self.population.name} (supported part only)"
        if population == "compliers":
            return f"compliers in {self.name}"
        return self.description.name if population == "trial" else self.name

    def over(self, fit: Fit, prepared: PreparedTarget) -> "Estimand":
        """The same answer, with `fit` and `prepared` behind whatever more is computed."""
        draws = fit.draws
        if self.is_paired:
            draws = intervals.draws_for(fit, prepared.within or prepared, self.request)

        def moved(scenario: Scenario, own: PreparedTarget) -> Scenario:
            is_derived = self.is_paired or scenario.draws in (self.fit.draws, None)
            return replace(
                scenario,
                description=fit.description,
                draws=draws if is_derived else scenario.draws,
                population=own.population,
                regions=own.regions,
                quantity=self.quantity,
                seed=self.seed,
                within=scenario.within and moved(scenario.within, own.within or own),
            )

        scenarios = {name: moved(own, prepared) for name, own in self.scenarios.items()}
        return replace(self, fit=fit, prepared=prepared, scenarios=scenarios)

    # On what assumptions.

    @property
    def seed(self) -> int:
        return self.request.seed

    @property
    def unmeasured(self) -> str | tuple[Unmeasured, ...] | None:
        return self.request.unmeasured

    @property
    def stated(self) -> tuple[Unmeasured, ...]:
        """The user's own components of delta."""
        return self.request.stated

    @property
    def delta(self) -> list[Component]:
        """What the total interval adds to the statistical one."""
        drawn = self.scenarios["total"].delta
        return [part.component for part in drawn if not part.component.statistical]

    @property
    def shifts(self) -> tuple[Shift, ...]:
        """The draws of every component, those in both intervals too."""
        return self.scenarios["total"].shifts

    @property
    def baseline(self) -> Baseline | None:
        return self.request.baseline

    @property
    def observes_baseline(self) -> bool:
        """Whether outcomes seen in the target have fixed its level."""
        return self.request.observes_baseline

    @property
    def has_own_delivery(self) -> bool:
        """Whether the target says how far the treatment is taken there."""
        return self.request.delivery.is_stated

    @property
    def delivery_notes(self) -> list[str]:
        """What is assumed of that."""
        return self.request.delivery.notes(self.description)

    @property
    def is_paired(self) -> bool:
        """Whether each draw is still the fit's own. An update from the target moves them."""
        return all(update.keeps_draws for update in self.request.updates)

    @property
    def is_as_fitted(self) -> bool:
        """Whether the statistical interval is the average study's model, and nothing else."""
        is_own_study = self.prepared.study is not None
        return not (self.observes_baseline or is_own_study or self.scenarios["statistical"].delta)

    @property
    def adjusted_for(self) -> list[str]:
        """The columns whose distribution is the target's own."""
        return [*self.prepared.given, *self.description.mediators]

    @property
    def open_path(self) -> str:
        """Why the diagram does not license the analysis, where the user has let it go on."""
        return self.prepared.open_path

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.fit.warnings, *self.prepared.warnings, *self.cautions)

    @property
    def fingerprint(self) -> list[Any]:
        """Plain values and arrays that differ whenever anything but delta does."""
        request, description = self.request, self.description
        means = [self.means[name] for name in INTERVALS]
        return [
            [self.fit.draws.digest, means, description.digest, self.fit.seed],
            [description.arguments["priors"], self.population.digest],
            [request.unsupported, request.baseline, request.sites, request.seed, request.uptake],
        ]

    # Its draws.

    def draws(self, uncertainty: str = "total", population: str = "target") -> Floats:
        """Arm means, as draws by arms."""
        require_choice("population", population, ("target", "trial", "supported", "compliers"))
        require_choice("uncertainty", uncertainty, ("total", "statistical"))
        if population == "target":
            return self.means[uncertainty]
        if population == "trial":
            return self.means["trial"]
        if population == "compliers":
            if self.description.received is None:
                raise BayesTransportError(
                    "population='compliers' needs to know who took the treatment. Name that "
                    "column in the Trial's received=."
                )
            return self.means[f"compliers {uncertainty}"]
        if not self.prepared.supported.any():
            raise BayesTransportError(
                "population='supported' is empty: the trial covers nobody in this target."
            )
        return self.means[f"supported {uncertainty}"]

    def require_identifiable(self, population: str) -> None:
        """Refuse a population whose people cannot be listed."""
        self.draws(population=population)
        if population == "compliers":
            raise BayesTransportError(
                "Nobody can be identified as a complier, so population='compliers' gives only "
                "their effect and arm means. For their effect in groups, transport with uptake=1."
            )

    @property
    def at_mean_shares(self) -> Floats:
        """Statistical arm means, were the target's mix known."""
        return self.means["at mean shares"]

    @property
    def distinct_draws(self) -> int:
        """Resampling repeats draws."""
        return self.scenarios["total"].draws.distinct

    def shifted(
        self,
        component: Component,
        values: Sequence[float],
        uncertainty: str,
        enough: float = np.inf,
    ) -> Floats:
        """Arm means with one more component at each known value, as values by draws by arms.

        It may stop after the first draws, once they are `enough`.
        """
        scenario = self.scenarios[uncertainty]
        ones = np.ones((len(scenario.draws), 1)) * component.changes
        variants = [[*scenario.shifts, Shift(component, value * ones)] for value in values]
        # Shares are drawn a chunk at a time, so only whole chunks give the same draws.
        count = next((c.stop for c in scenario.chunks(len(ones)) if c.stop >= enough), None)
        return scenario.standardize(variants, self.included[None], count).means[:, :, 0]

    def as_fitted(self, population: Population) -> Scenario:
        """The trial's own model in a population: no delta, baseline or pilot."""
        return Scenario(self.description, self.fit.draws, population, self.quantity, self.seed)

    def averaged(
        self,
        work: Callable[..., Floats],
        population: str,
        names: Sequence[str] = INTERVALS,
        pair: Sequence[int] = (),
    ) -> dict[str, Floats]:
        """For each interval, `Scenario.averaged` over the "target", "trial" or "supported" part.

        Arms are on the last axis. In a network each one's "trial" is the studies that had it, or
        those that had both of a `pair`.
        """
        self.require_identifiable(population)
        if population == "trial":
            trial, arms = self.as_fitted(self.prepared.trial), range(len(self.arms))

            def among(own: Sequence[int]) -> Floats:
                inside = with_arms(self.description, trial.population.points, own)
                return trial.averaged(work, inside)

            if pair or not self.is_network:
                return {"statistical": among(pair)}
            return {"statistical": np.stack([among([a])[..., a] for a in arms], axis=-1)}
        inside = self.prepared.supported if population == "supported" else self.included
        return {name: self.scenarios[name].averaged(work, inside) for name in names}

    def mix_alone(self) -> tuple[Floats, Floats]:
        """Arm means at drawn and at mean shares, with everything else at its posterior mean."""
        return intervals.mix_alone(self.scenarios["total"], self.included)

    def redrawn(self, seed: int) -> dict[str, Floats]:
        """Both intervals' arm means with other draws of the shares, the baseline and delta."""
        if self.is_paired and not self.fit.saw_target:
            return intervals.redrawn(self.fit, self.prepared, replace(self.request, seed=seed))
        # Results from one update, such as two people's, stay paired with each other.
        update = zlib.crc32(self.scenarios["total"].draws.digest.encode())
        order = np.random.default_rng([seed, update]).permutation(len(self.fit.draws))
        return {name: self.means[name][order] for name in INTERVALS}

    def changed(self, description: Description, **changes: Any) -> Request:
        """Its arguments with some changed, or a refusal."""
        if "unmeasured" in changes and changes["unmeasured"] is None:
            changes["sites"] = 1
        return Request.checked(description, **(self.request.arguments() | changes))

    def rerun(self, *, fit: Fit | None = None, **changes: Any) -> "Estimand":
        """The same again with another fit or other arguments, reusing what still holds."""
        old, fit = self.request, fit or self.fit
        if self.fit.saw_target:
            raise BayesTransportError(
                "The joint model has evidence on the target, so another assumption needs new "
                "draws. Give it to to_pymc, add the same evidence, and sample again."
            )
        for update in old.updates:
            update.require_repeatable()
        request = self.changed(fit.description, **changes)
        # The points were admitted under the old assumptions, and calibrated to the old quantity.
        is_reusable = (
            set(request.conditions) <= set(self.prepared.regions)
            and request.quantity == old.quantity
            and request.adherence is old.adherence
            and request.delivery.is_stated == old.delivery.is_stated
            and (request.speaks_for_the_gap or not self.open_path)
            and (fit is self.fit or self.target is None or not self.population.error)
        )
        if self.target is None and not is_reusable:
            raise BayesTransportError(
                "This needs the target's own table, which a stored file does not hold. "
                "Pass target=."
            )
        return Estimand.of(fit, self.target, request, self.prepared if is_reusable else None)

    # In a network.

    def head_to_head(self, estimate: Estimate) -> Floats | None:
        """A contrast among the participants of the studies that had both arms, if any did."""
        if estimate.control is None:
            return estimate(self.means["trial"])
        means = compared_means(self.means, estimate.treated, estimate.control)
        return None if means is None else estimate(means)

    @property
    def is_network(self) -> bool:
        """Whether some studies lack some arms, so that the trial's people differ by contrast."""
        return HEAD_TO_HEAD in self.means

    @property
    def in_own_studies(self) -> Floats:
        """Each arm's mean over the participants of the studies that had it."""
        return own_means(self.means)

    def among_those_with(self, arms: Sequence[int]) -> Floats:
        """Arm means over the participants of the studies that had all these arms."""
        if not self.is_network:
            return self.means["trial"]
        trial = self.prepared.trial
        return self.as_fitted(trial).arm_means(with_arms(self.description, trial.points, arms))
