"""The answer for one target."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.core.errors import BayesTransportError, listing, require_choice
from bayestransport.core.files import PathLike
from bayestransport.core.stored import stored
from bayestransport.effects import summary
from bayestransport.effects.annotated import ShownAsTables, annotated
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.head_to_head import compared_means
from bayestransport.effects.preparation import Placement
from bayestransport.effects.request import Request
from bayestransport.effects.standardize import Scenario
from bayestransport.populations.support.account import Support
from bayestransport.populations.target import Target
from bayestransport.regression.description import Description
from bayestransport.regression.fitting import Fit
from bayestransport.regression.posterior.variables import coordinate
from bayestransport.tables.labels import Label, find_label

if TYPE_CHECKING:
    import xarray as xr

INTERVALS = ("statistical", "total")


@stored("result")
@dataclass(frozen=True, eq=False, repr=False)
class Result(ShownAsTables):
    """A transported effect, with two intervals that are never merged.

    The **statistical** one assumes no unmeasured difference between trial and target. The **total**
    one includes delta.

    Attributes
    ----------
    scenarios
        What each interval was computed from.
    means
        Arm means as draws by arms: for the trial, each interval, and each step between them.
    pilot_check
        A pilot's outcomes beside what was predicted for it.
    target
        None once loaded from a file.
    chances
        For one person and a 0/1 outcome: bounds on their own chance of benefit and of harm.
    """

    fit: Fit
    request: Request
    placement: Placement
    scenarios: dict[str, Scenario]
    means: dict[str, Floats]
    cautions: tuple[str, ...]
    pilot_check: pd.DataFrame | None = None
    target: Target | None = field(default=None, metadata={"stored": False})
    chances: pd.DataFrame | None = None

    @property
    def description(self) -> Description:
        return self.fit.description

    @property
    def name(self) -> str:
        """Whom the answer is for."""
        name = self.placement.population.name
        return f"{name} (supported part only)" if self.is_restricted else name

    def name_of(self, population: str) -> str:
        """The name of the "target", the "trial" or the "supported" part."""
        part = f"{self.placement.population.name} (supported part only)"
        return {"trial": self.description.name, "target": self.name}.get(population, part)

    @property
    def is_restricted(self) -> bool:
        return self.request.unsupported == "restrict" and not self.placement.supported.all()

    @property
    def label(self) -> str:
        """What is averaged, such as "risk of stroke"."""
        return self.request.quantity.label(self.description)

    @property
    def knows_means(self) -> bool:
        """False for published effects with no baseline, which give contrasts alone."""
        return self.description.only_scale is None or self.request.observes_baseline

    @property
    def natural_scale(self) -> str:
        """The scale to report when none is named."""
        return "difference" if self.knows_means else str(self.description.only_scale)

    @property
    def support(self) -> Support:
        """How well the trial covers the target, and whom it leaves out."""
        return self.placement.support

    @property
    def sharing(self) -> pd.DataFrame:
        """For each part of the model: shared or specific, learned from what, and why."""
        from bayestransport.effects.sharing import result_sharing

        return result_sharing(self)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Every warning raised on the way here, from the trial's blanks onwards."""
        return (*self.fit.warnings, *self.placement.warnings, *self.cautions)

    @property
    def dropped(self) -> dict[str, int]:
        """The trial's people left out for blanks, by arm."""
        return dict(self.description.dropped)

    def arm_means(self, population: str = "target", uncertainty: str = "total") -> Floats:
        """`mean_outcome` as a plain array of draws by arms."""
        require_choice("population", population, ("target", "trial", "supported"))
        require_choice("uncertainty", uncertainty, ("total", "statistical"))
        if population == "supported" and not self.placement.supported.any():
            raise BayesTransportError(
                "population='supported' is empty: the trial covers nobody in this target."
            )
        return self.means[
            {"trial": "trial", "target": uncertainty}.get(population, f"supported {uncertainty}")
        ]

    def mean_outcome(
        self, *, population: str = "target", uncertainty: str = "total"
    ) -> "xr.DataArray":
        """Draws of the mean if everyone had each arm, over `chain`, `draw` and `arm`."""
        if self.description.only_scale and (population == "trial" or not self.knows_means):
            raise BayesTransportError(
                "Published effects say nothing of the arms' own means. Give transport the "
                "target's baseline=, or use PublishedArms."
            )
        values = self.arm_means(population, uncertainty)
        return self._labelled(
            values, self.description.arms, "mean_outcome", population, uncertainty
        )

    def compared(
        self, arm: Label | None = None, versus: Label | None = None
    ) -> tuple[list[int], int]:
        """The positions of the arms asked for, and of their comparator."""
        arms = self.description.arms
        if len(arms) == 1:
            raise BayesTransportError(
                "A plain outcome has no treatment, and so no effect. Use mean_outcome()."
            )
        control = 0 if versus is None else find_label(versus, arms, argument="versus")
        if arm is None:
            return [position for position in range(len(arms)) if position != control], control
        if (position := find_label(arm, arms, argument="arm")) == control:
            others = listing(other for other in arms if other != arms[control])
            raise BayesTransportError(
                f"arm={arm!r} is the comparator itself. Choose from: {others}; or give versus=."
            )
        return [position], control

    def contrast(
        self,
        means: Floats,
        scale: str = "difference",
        arm: Label | None = None,
        versus: Label | None = None,
    ) -> Floats:
        """Effects from any means whose last axis is arms, with one entry there per arm compared."""
        treated, control = self.compared(arm, versus)
        chosen = self.scale_named(scale)
        if not self.knows_means:
            self.require_published_scale(scale)
        chosen.require_suits(self.request.quantity.bounds(self.description), self.label)
        if chosen.link.name != "identity" and np.nanmin(means[..., [*treated, control]]) <= 0:
            raise BayesTransportError(
                f"scale={scale!r} needs means above 0, and some draws of the {self.label} are not. "
                "Use 'difference'."
            )
        return np.asarray(chosen.contrast(NUMPY, means[..., treated], means[..., [control]]))

    def scale_named(self, name: str) -> Scale:
        scale = Scale.named(name)
        if scale.link.name != "cloglog" or self.description.timeline is not None:
            return scale
        if self.description.family_name != "poisson":
            raise BayesTransportError(
                f"scale={name!r} needs a time to an event or a rate. Use 'ratio'."
            )
        return Scale.named(scale.name.replace("hazard", "rate"))

    def is_published_scale(self, scale: str) -> bool:
        """Whether a contrast on this scale follows from the evidence without any baseline."""
        return (
            self.description.only_scale is None
            or self.scale_named(scale).link is self.description.link
        )

    def require_published_scale(self, scale: str) -> None:
        if not self.is_published_scale(scale):
            raise BayesTransportError(
                f"The evidence is effects on scale={self.description.only_scale!r}, and "
                f"scale={scale!r} also depends on the baseline. Ask for that scale, or for the "
                "target give transport a baseline=."
            )

    def effect(
        self,
        scale: str = "difference",
        *,
        population: str = "target",
        uncertainty: str = "total",
        arm: Label | None = None,
        versus: Label | None = None,
    ) -> "xr.DataArray":
        """Draws of the marginal effect, over `chain` and `draw`.

        Parameters
        ----------
        scale
            "difference", "ratio", "odds_ratio", or for `SurvivalAt` "hazard_ratio"; or a ratio's
            name after "log_".
        population
            "target"; "supported", the part of it that the trial covers; or "trial", the
            participants themselves, each in their own study, with no delta. In a network they are
            those of the studies that had both arms, and the effect is blank if none did.
        uncertainty
            "total" or "statistical".
        arm, versus
            The arms to compare; `versus` is by default the control. With three or more arms and no
            `arm`, the draws have an `arm` dimension too.
        """
        if population == "trial":
            self.require_published_scale(scale)
        values = self.contrast(self.arm_means(population, uncertainty), scale, arm, versus)
        if population == "trial":
            values = self._head_to_head(scale, arm, versus)
        arms = [self.description.arms[position] for position in self.compared(arm, versus)[0]]
        labelled = self._labelled(values, arms, Scale.named(scale).name, population, uncertainty)
        return labelled.isel(arm=0, drop=True) if len(arms) == 1 else labelled

    def trial_means(self, arm: Label | None, versus: Label | None) -> list[Floats | None]:
        """For each contrast, arm means in the studies that had both arms, or None if none did."""
        if len(self.description.arms) == 1:
            return [self.means["trial"]]
        treated, control = self.compared(arm, versus)
        return [compared_means(self.means, position, control) for position in treated]

    def _head_to_head(self, scale: str, arm: Label | None, versus: Label | None) -> Floats:
        each = self.trial_means(arm, versus)
        values = np.full((len(self.means["trial"]), len(each)), np.nan)
        for position, means in enumerate(each):
            if means is not None:
                values[:, position] = self.contrast(means, scale, arm, versus)[:, position]
        if all(means is None for means in each):
            raise BayesTransportError(
                "No study compared those arms, so they have no effect in a trial. For one study's "
                "participants, transport to Target.from_study(fit, study)."
            )
        return values

    def _labelled(
        self, values: Floats, arms: Any, name: str, population: str, uncertainty: str
    ) -> "xr.DataArray":
        import xarray as xr

        from bayestransport.regression.posterior.datatree import SAMPLE_DIMS, sample_coords

        attrs = {
            "population": self.name_of(population),
            "uncertainty": "statistical" if population == "trial" else uncertainty,
            "quantity": self.label,
        }
        coords = sample_coords(self.fit.draws) | {"arm": coordinate(arms)}
        return xr.DataArray(
            self.fit.draws.by_chain(values).copy(), coords, (*SAMPLE_DIMS, "arm"), name, attrs
        )

    def summary(
        self,
        scale: str | None = None,
        *,
        arm: Label | None = None,
        versus: Label | None = None,
        probability: float = 0.95,
    ) -> pd.DataFrame:
        """The trial's effect, the target's with both intervals, and what each part of delta adds.

        The index is (`contrast`, `estimate`), and the columns are `mean`, `median`, `sd`, `lower`,
        `upper`, `share` (of the target that the row is about) and `basis`.
        """
        return summary.summary(self, scale or self.natural_scale, arm, versus, probability)

    def uncertainty(
        self, scale: str | None = None, *, arm: Label | None = None, versus: Label | None = None
    ) -> pd.DataFrame:
        """Where the variance comes from: trial data, target mix and each part of delta.

        The columns are `variance`, its `share` of the total, `sd`, and `shift`, the mean that the
        source adds. The `remainder` is what their covariances add, and can be negative. A ratio is
        taken in logs.
        """
        return summary.uncertainty(self, scale or self.natural_scale, arm, versus)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The fit's draws with the transported quantities beside them, for ArviZ."""
        from bayestransport.effects.datatree import result_tree

        return result_tree(self, with_people=True)

    def save(self, path: PathLike) -> None:
        """Write a netCDF file that `load` and ArviZ both open. It holds no outcome rows."""
        from bayestransport.effects.datatree import result_tree
        from bayestransport.storage.netcdf import write

        write(self, result_tree(self, with_people=False), path)

    def _tables(self) -> list[pd.DataFrame]:
        return [self.summary()] + (
            [] if self.chances is None else [annotated(self.chances, **self.chances.attrs)]
        )
