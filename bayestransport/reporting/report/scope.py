"""What the user declares about a question, which no data can say."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from bayestransport.core.errors import BayesTransportError, require_choice
from bayestransport.tables.labels import Label

BOUNDARY = {
    "population": "For whom",
    "intervention": "Intervention",
    "comparator": "Compared with",
    "outcome": "Outcome",
    "horizon": "Horizon",
}
_ALWAYS_ASKED = ("delivery", "comparator", "measurement")


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The boundary of an answer, in the user's own words. A report marks what is left out.

    Parameters
    ----------
    population, intervention, comparator, outcome, horizon
        For whom, which version of the intervention, against what, which outcome, and by when.
    reasons
        Why each modifier is thought to change the effect, by column.
    differences
        How "delivery", "comparator", "measurement" or anything else differs in the target: words,
        the name of the `Unmeasured` component that allows for it, or both, as a pair or as
        ``{"text": ..., "component": ...}``.
    arm_names
        What to call each arm, by its label, such as ``{"usual": "usual care"}``.
    outcome_name, unit
        What to call the outcome in place of its column's name, and its unit in the plural, such as
        "test score" and "points". For a time to an event, the unit is that of the time.

    Examples
    --------
    >>> import bayestransport as bt
    >>> scope = bt.Scope(
    ...     population="Pupils in Ridge",
    ...     horizon="One school year",
    ...     reasons={"prep": "Less prepared pupils have more to gain."},
    ... )
    >>> bt.write_report(bt.example_result(), "ridge.md", scope=scope, sensitivity=False)
    """

    population: str | None = None
    intervention: str | None = None
    comparator: str | None = None
    outcome: str | None = None
    horizon: str | None = None
    reasons: Mapping[str, str] = field(default_factory=dict)
    differences: Mapping[str, str | Sequence[str] | Mapping[str, str]] = field(default_factory=dict)
    arm_names: Mapping[Label, str] = field(default_factory=dict)
    outcome_name: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        for name in (*BOUNDARY, "outcome_name", "unit"):
            _require_text(name, getattr(self, name))
        for name in ("reasons", "differences", "arm_names"):
            if not isinstance(value := getattr(self, name), Mapping):
                raise BayesTransportError(f"{name}={value!r} must be a mapping of names to words.")
            object.__setattr__(self, name, dict(value))
        for name, why in self.reasons.items():
            _require_text(f"reasons[{name!r}]", why)
        for arm, shown in self.arm_names.items():
            if not (isinstance(shown, str) and shown.strip()):
                raise BayesTransportError(
                    f"arm_names[{arm!r}]={shown!r} must be words, such as 'usual care'."
                )
        for name, value in self.differences.items():
            _pair(name, value)

    @classmethod
    def of(cls, scope: "Scope | Mapping[str, Any] | None") -> "Scope":
        if isinstance(scope, Scope):
            return scope
        if not isinstance(scope, Mapping | None):
            raise BayesTransportError(f"scope={scope!r} must be a Scope or a dict of its fields.")
        for name in scope or ():
            require_choice("scope", name, [known.name for known in fields(cls)])
        return cls(**scope or {})

    def tied(self, components: Iterable[str]) -> dict[str, tuple[str | None, str | None]]:
        """Each difference's words and component. One named like a component is tied to it."""
        components, found = list(components), {}
        for name in dict.fromkeys([*_ALWAYS_ASKED, *self.differences]):
            text, component = _pair(name, self.differences.get(name))
            if component is not None:
                require_choice(f"the component of differences[{name!r}]", component, components)
            elif text in components:
                text, component = None, text
            elif name in components:
                component = name
            found[name] = text, component
        return found


def _require_text(argument: str, value: object) -> None:
    if not isinstance(value, str | None):
        raise BayesTransportError(f"{argument}={value!r} must be words, such as '12 months'.")


def _pair(name: str, value: Any) -> tuple[str | None, str | None]:
    argument = f"differences[{name!r}]"
    if isinstance(value, Mapping):
        for key in value:
            require_choice(argument, key, ("text", "component"))
        value = value.get("text"), value.get("component")
    text, component = (
        value if isinstance(value, list | tuple) and len(value) == 2 else (value, None)
    )
    _require_text(argument, text)
    _require_text(argument, component)
    return text, component
