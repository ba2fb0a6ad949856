"""A result under the names that its reader knows."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.effects.arm_means import Estimate
from bayestransport.effects.estimand import Estimand
from bayestransport.reporting.report.scope import Scope
from bayestransport.tables.labels import Label, find_label


@dataclass(frozen=True, eq=False, repr=False)
class Displayed(Estimand):
    """The same draws. Every table and plot that is made from it takes the scope's names."""

    scope: Scope = field(default_factory=Scope)
    arm_names: dict[Label, str] = field(default_factory=dict)  # by the arms' own labels

    @classmethod
    def under(cls, scope: Scope, estimand: Estimand) -> "Displayed":
        own = {item.name: getattr(estimand, item.name) for item in fields(Estimand)}
        arms = estimand.arms
        names = {
            arms[find_label(arm, arms, argument="arm_names")]: name
            for arm, name in scope.arm_names.items()
        }
        shown = [names.get(arm, str(arm)) for arm in arms] if names else []
        if repeated := sorted({name for name in shown if shown.count(name) > 1}):
            raise BayesTransportError(
                f"With arm_names, two arms are called {listing(repeated)}. Give each its own name."
            )
        return cls(**own, scope=scope, arm_names=names)

    def arm_name(self, arm: Label) -> str:
        return self.arm_names.get(arm) or super().arm_name(arm)

    @cached_property
    def label(self) -> str:
        name, unit = self.scope.outcome_name, self.scope.unit
        label = self.quantity.named_label(self.description, name, unit) + self.description.when
        if self.better == "higher" and label.startswith("risk of "):
            return f"chance of {label.removeprefix('risk of ')}"
        return label

    def estimates(
        self, scale: str, arm: Label | None = None, versus: Label | None = None
    ) -> dict[str, Estimate]:
        found = super().estimates(scale, arm, versus)
        if not self.has_treatment:
            return found
        names = [self.arm_names.get(own, own) for own in self.arms]
        return {f"{names[e.treated]} vs {names[e.control or 0]}": e for e in found.values()}

    def rerun(self, **changes: Any) -> "Displayed":
        return self.under(self.scope, super().rerun(**changes))
