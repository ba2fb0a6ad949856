"""Effects known from a paper, overall or by subgroup."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, nearest, require_choice, warn
from bayestransport.evidence.participants import Participants, distinct
from bayestransport.evidence.published import (
    Published,
    blank_records,
    figures,
    labelled,
    summaries_by_row,
)
from bayestransport.evidence.source import control_first, find_roles, place_of, refuse_rows
from bayestransport.tables.columns import find_column, match_column
from bayestransport.tables.labels import Label, label_key, levels_of
from bayestransport.tables.table import TableLike, open_table

# The link on which each scale is a difference, and the family that it implies on its own.
_SCALES = {
    "difference": ("identity", "gaussian"),
    "mean_difference": ("identity", "gaussian"),
    "risk_difference": ("identity", "binomial"),
    "odds_ratio": ("logit", "binomial"),
    "risk_ratio": ("log", "binomial"),
    "ratio": ("log", "poisson"),
    "rate_ratio": ("log", "poisson"),
    "hazard_ratio": ("log", "poisson"),
}
_EVERYONE = {"", "all", "overall", "total", "all patients", "all participants", "everyone"}
_SEXES = {"male", "female", "men", "women"}
_FACTOR_HEADINGS = {"factor", "variable", "characteristic", "covariate", "modifier"}
# Without n=, the outcome's SD is taken as this many typical effects.
_EFFECTS_PER_SD = 3


class PublishedEffects(Published):
    """Effects with their standard errors or intervals, from one study or many.

    Parameters
    ----------
    estimate, se
        Columns. For a ratio, `se` is that of its logarithm.
    lower, upper, level
        The columns of an interval, in place of `se`, and its probability.
    scale
        "difference", "odds_ratio", "risk_ratio", "rate_ratio" or "hazard_ratio"; or a ratio's
        name after "log_".
    by
        The columns that define the subgroups. Rows of one study must not share people.
    study
        The column that tells studies apart.
    arm, versus
        The treated and comparator arms, as columns or as labels. `control` is by default the
        commonest comparator.
    n
        The column of subgroup sizes, which give the trial's own mix. Otherwise precision does.
    summaries
        Any other covariate of the model, as for `PublishedArms`.
    marginal
        False if the estimates are adjusted for the model's covariates.
    outcome, treatment
        Their names in diagrams and labels.
    """

    def __init__(
        self,
        data: TableLike,
        *,
        estimate: str,
        se: str | None = None,
        scale: str,
        by: str | Sequence[str] = (),
        study: str | None = None,
        arm: Label | None = None,
        versus: Label | None = None,
        lower: str | None = None,
        upper: str | None = None,
        level: float = 0.95,
        control: Label | None = None,
        n: str | None = None,
        summaries: Mapping[str, Any] | None = None,
        marginal: bool = True,
        outcome: str = "outcome",
        treatment: str = "treatment",
        better: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        require_choice("better", better, ("higher", "lower", None))
        require_choice(
            "scale", scale, [*_SCALES, *(f"log_{key}" for key in _SCALES if "ratio" in key)]
        )
        if (se is None) == (lower is None) or (lower is None) != (upper is None):
            raise BayesTransportError("PublishedEffects needs se=, or else both lower= and upper=.")
        if not isinstance(level, float) or not 0.5 <= level < 1:
            raise BayesTransportError(
                f"level={level!r} is not an interval's probability. For 95%, give 0.95."
            )
        table = open_table(data, argument="data")
        typed = {
            "estimate": estimate,
            "se": se,
            "lower": lower,
            "upper": upper,
            "study": study,
            "n": n,
        }
        self.roles = find_roles(table.columns, typed, ["estimate"])
        self.name, self.outcome, self.treatment = (
            name or table.name or "published",
            outcome,
            treatment,
        )
        self.scale, self.marginal, self.better, self.family = scale, marginal, better, None
        self.link, self.implied_family = _SCALES[scale.removeprefix("log_")]
        self.names_arm, self.is_named = arm is not None, name is not None
        self.names_control = versus is not None or control is not None
        frame = table.read(table.columns)
        self.by = tuple(
            find_column(table.columns, c, argument="by")
            for c in ([by] if isinstance(by, str) else () if by is None else by)
        )
        treated, comparators = _sides(
            frame, self.roles.get("study"), self.name, arm, versus, control
        )
        treated, comparators = (
            replace(side, covariates=frame[list(self.by)]) for side in (treated, comparators)
        )
        self.estimates, self.errors = self._read_estimates(frame, treated, level)
        self.groups = _independent_groups(treated, comparators)
        sizes = figures(frame, self.roles, "n", treated, positive=True) if n else None
        self.outcome_sd, sizes = self._sizes(sizes)
        # Row i is record i, treated, against record i + len(frame).
        both = treated.take(np.tile(np.arange(len(frame)), 2))
        both = replace(
            both, arm=np.concatenate([treated.arm, comparators.arm]), count=np.tile(sizes / 2, 2)
        )
        both = replace(
            both,
            outcome=np.concatenate([self.estimates, 0 * self.estimates]),
            se=np.tile(self.errors, 2),
        )
        self._keep(both, 2 * summaries_by_row(summaries, frame))

    def _read_estimates(
        self, frame: pd.DataFrame, rows: Participants, level: float
    ) -> tuple[Floats, Floats]:
        """The estimates and their standard errors, on the link scale."""
        is_ratio = self.link != "identity" and not self.scale.startswith("log_")
        given = [role for role in ("estimate", "lower", "upper") if role in self.roles]
        raw = {role: figures(frame, self.roles, role, rows, positive=is_ratio) for role in given}
        values = {role: np.log(column) if is_ratio else column for role, column in raw.items()}
        if "se" in self.roles:
            if is_ratio:
                self.warnings = (
                    warn(
                        f"se={self.roles['se']!r} is read as the standard error of the log "
                        f"{self.scale}. To say so, give logs and scale='log_{self.scale}'; "
                        "otherwise give lower= and upper=."
                    ),
                )
            return values["estimate"], figures(frame, self.roles, "se", rows, positive=True)
        outside = ~(
            (values["lower"] <= values["estimate"]) & (values["estimate"] <= values["upper"])
        )
        rule = "inside an interval that runs from lower= up to upper="
        refuse_rows(
            outside | (values["lower"] == values["upper"]), rows, "estimate", raw["estimate"], rule
        )
        return values["estimate"], (values["upper"] - values["lower"]) / (
            2 * NormalDist().inv_cdf((1 + level) / 2)
        )

    def _sizes(self, sizes: Floats | None) -> tuple[float, Floats]:
        """One person's SD on the link scale, and each row's people, given or implied."""
        if sizes is not None:
            return float(np.sqrt(np.mean(self.errors**2 * sizes)) / 2), sizes
        typical = float(np.sqrt(np.mean(self.estimates**2 + self.errors**2)))
        sd = _EFFECTS_PER_SD * typical if self.link == "identity" else 2.0
        return sd, (2 * sd / self.errors) ** 2

    def __repr__(self) -> str:
        return (
            f"PublishedEffects({self.name!r}: {len(self.participants) // 2:,} of scale "
            f"{self.scale!r}, by {self.by})"
        )


def _sides(
    frame: pd.DataFrame,
    study: str | None,
    name: str,
    arm: Label | None,
    versus: Label | None,
    control: Label | None,
) -> tuple[Participants, Participants]:
    """Each row's treated arm and its comparator."""

    def side(given: Label | None, default: str) -> pd.Series:
        column = match_column(frame.columns, given)
        if (
            column is None
            and given is not None
            and (near := nearest(given, frame.select_dtypes(exclude="number").columns, 0.8))
        ):
            raise BayesTransportError(
                f"{given!r} is not a column, so it would be the label of an arm in every row. Did "
                f"you mean the column {near!r}? If it is a label, put it in a column of its own "
                "and name that."
            )
        return (
            frame[column] if column else pd.Series(default if given is None else given, frame.index)
        )

    treated, comparator = (
        side(arm, "treated"),
        side(versus, "control" if control is None else str(control)),
    )
    arms = levels_of(pd.concat([comparator, treated]).astype(object))
    sides = [
        labelled(column, arms, argument)
        for column, argument in ((treated, "arm"), (comparator, "versus"))
    ]
    ordered = control_first(
        arms, arms[np.bincount(sides[1]).argmax()] if control is None else control, "arm"
    )
    position = np.array([ordered.index(label) for label in arms])
    rows = blank_records(frame, study, name, ordered)
    return replace(rows, arm=position[sides[0]]), replace(rows, arm=position[sides[1]])


def _stacks_one_way_tables(by: pd.DataFrame, keys: Sequence[np.ndarray]) -> bool:
    """Whether the rows are a forest plot's: as factor and level, or the sexes among
    other groups."""
    is_long = len(keys) == 2 and any(
        label_key(c) in _FACTOR_HEADINGS and len(set(k)) > 1 for c, k in zip(by, keys, strict=True)
    )
    return is_long or any(
        len(set(key) & _SEXES) >= 2 and len(set(key) - _SEXES) >= 2 for key in keys
    )


def _independent_groups(treated: Participants, comparators: Participants) -> np.ndarray:
    """Number the rows by the people that they describe, and refuse rows whose people overlap."""
    keys = [
        treated.covariates[column].map(label_key).to_numpy(dtype=str)
        for column in treated.covariates
    ]
    group, first = distinct(treated.study, *keys)
    cells = np.bincount(treated.study[first])
    is_total = np.any([np.isin(key, list(_EVERYONE)) for key in keys], axis=0) & (
        cells[treated.study] > 1
    )
    is_total = is_total | _stacks_one_way_tables(treated.covariates, keys)
    if is_total.any():
        raise BayesTransportError(
            f"{place_of(treated, int(is_total.argmax())).capitalize()} overlaps the study's other "
            "rows: one-way subgroup tables and totals count the same people again, so they are "
            "not independent evidence. Keep one table, by the modifier that matters most, or give "
            "the cells of a crossed one."
        )
    comparison, one = distinct(group, treated.arm)
    wrong = (one[comparison] != np.arange(len(group))) | (
        comparators.arm != comparators.arm[first][group]
    )
    if (wrong := wrong | (treated.arm == comparators.arm)).any():
        raise BayesTransportError(
            f"The effect in {place_of(treated, int(wrong.argmax()))} is not independent of another "
            "for the same people. Name study= and by= to tell rows apart, and within them give "
            "each arm once, against one other arm."
        )
    return group
