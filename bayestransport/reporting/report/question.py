"""The arguments of a report, checked and in one form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bayestransport.analysis.decisions.thresholds import require_threshold
from bayestransport.core.errors import BayesTransportError, require_choice
from bayestransport.core.formatting import Numerals, exact
from bayestransport.effects.arm_means import Estimate
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.result import Result
from bayestransport.effects.updates.delta import Component
from bayestransport.regression.ability import regression_of
from bayestransport.reporting.plots.effects import arm_name
from bayestransport.reporting.report.scope import Scope
from bayestransport.tables.labels import Label


@dataclass(frozen=True, eq=False)
class Question:
    """A result, and what is asked of it."""

    result: Result
    scope: Scope
    named_scale: str | None
    arm: Label | None
    versus: Label | None
    threshold: float | None
    cost: Any
    value: Any
    better: str | None

    def __post_init__(self) -> None:
        """Refuse a wrong argument now, so that it is never taken for a part that does not apply."""
        result, description = self.result, self.estimand.description
        if self.threshold is not None:
            require_threshold(result.estimand, self.threshold, self.scale)
        require_choice("better", self.better, (None, "higher", "lower"))
        if self.is_plain and self.has_money:
            raise BayesTransportError("cost= and value= need a treatment. Leave them out.")
        known = list((description.donors or description.reference).columns)
        if (regression := regression_of(description)) is not None:
            known += regression.terms
        for name in self.scope.reasons:
            require_choice("reasons", name, dict.fromkeys(known))
        self.scope.tied(component.name for component in self.delta)

    @property
    def estimand(self) -> Estimand:
        return self.result.estimand

    @cached_property
    def scale(self) -> str:
        return self.estimand.scale(self.named_scale).name

    @property
    def contrast(self) -> dict[str, Any]:
        """The arguments that every analysis takes."""
        return {"scale": self.scale, "arm": self.arm, "versus": self.versus}

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return self.estimand.estimates(self.scale, self.arm, self.versus)

    @cached_property
    def each(self) -> dict[str, dict[str, Any]]:
        """Those arguments for one contrast at a time."""
        if self.is_plain:
            return dict.fromkeys(self.estimates, self.contrast)
        arms = self.estimand.arms
        treated, control = self.estimand.compared(self.arm, self.versus)
        pairs = [{"scale": self.scale, "arm": arms[k], "versus": arms[control]} for k in treated]
        return dict(zip(self.estimates, pairs, strict=True))

    @property
    def first(self) -> dict[str, Any]:
        """The contrast of the pictures that hold only one."""
        return next(iter(self.each.values()))

    def named(self, arm: Label) -> str:
        return arm_name(self.result, arm)

    def versus_of(self, contrast: str) -> str:
        pair = self.each[contrast]
        return f"{self.named(pair['arm'])} vs {self.named(pair['versus'])}"

    @property
    def stakes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("threshold", "cost", "value", "better")}

    @property
    def which(self) -> str:
        """Words for the caption of such a picture."""
        return f" Shown for {next(iter(self.each))}." * (len(self.each) > 1)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self.result.summary(**self.contrast)

    def row(self, contrast: str, uncertainty: str) -> pd.Series:
        part = "supported" if self.result.is_restricted else "target"
        return self.summary.loc[contrast, f"{part}, {uncertainty}"]

    @cached_property
    def numerals(self) -> Numerals:
        """One rounding for every figure on the effect's scale."""
        rows = [self.row(contrast, "total") for contrast in self.estimates]
        return Numerals.suiting(pd.DataFrame(rows), self.null or 0.0)

    @property
    def what(self) -> str:
        return self.estimand.title(self.scale)

    @property
    def null(self) -> float | None:
        return None if self.is_plain else self.estimand.scale(self.scale).null

    @property
    def line(self) -> float | None:
        """The threshold, or else no effect."""
        return self.null if self.threshold is None else self.threshold

    @property
    def line_name(self) -> str:
        if self.line == self.null:
            return f"{self.null:g} (no effect)"
        return f"the threshold of {exact(self.line or 0)}"

    @property
    def delta(self) -> list[Component]:
        return self.estimand.delta

    @property
    def source(self) -> str:
        return "the source" if self.is_plain else "the trial"

    @property
    def is_plain(self) -> bool:
        return not self.estimand.has_treatment

    @property
    def is_person(self) -> bool:
        return self.estimand.is_profile

    @property
    def has_money(self) -> bool:
        return self.cost is not None or self.value is not None

    @property
    def has_rows(self) -> bool:
        return self.result.fit.model is not None
