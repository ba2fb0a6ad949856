"""Who was at risk when, and what ended each one's time."""

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.tables.columns import describe_row, numbers
from bayestransport.tables.labels import BLANK, Label, encode, find_label, levels_of, match_label
from bayestransport.tables.participants import Participants

# By linear predictor, the value of its events in `Participants.event`. Censoring is 0.
CAUSES = {"": 1, "competing": 2}
_MOST_CAUSES = 30


def read_events(column: pd.Series, cause: Label | None, censored: Label | None) -> Floats:
    """Each row's value in `CAUSES`, 0 for censoring, or NaN for a blank."""
    if cause is None:
        if censored is not None:
            raise BayesTransportError(
                f"censored={censored!r} needs cause=, the value that marks the event of interest."
            )
        return _zeros_and_ones(column)
    levels = levels_of(column)
    if len(levels) > _MOST_CAUSES:
        raise BayesTransportError(
            f"event={column.name!r} has {len(levels):,} values, too many to be kinds of event. "
            "Name the column that says what ended each person's time."
        )
    if censored is None and match_label(0, levels) < 0:
        raise BayesTransportError(
            f"event={column.name!r} holds {listing(levels)}, and no 0 for censoring. Name the "
            "value for censoring in censored=, or give censored=0 if nobody was censored."
        )
    ended = (
        match_label(0, levels)
        if not censored
        else find_label(censored, levels, argument="censored")
    )
    if (own := find_label(cause, levels, argument="cause")) == ended:
        raise BayesTransportError(
            f"cause={cause!r} is the value for censoring. Name the event of interest, or if it is "
            "that, give censored= the value for censoring."
        )
    codes = encode(column, levels)
    odd = [
        k for k, code in enumerate(levels) if not isinstance(code, str) and (code < 0 or code % 1)
    ]
    if (wrong := np.isin(codes, odd) & (codes != own) & (codes != ended)).any():
        row = int(wrong.argmax())
        raise BayesTransportError(
            f"event={column.name!r} is {levels[codes[row]]:g} in {describe_row(column.index, row)},"
            " which would count as a competing event. Code those as whole numbers above 0, or add "
            "it to missing_codes= if it means a blank."
        )
    return np.select([codes == BLANK, codes == own, codes == ended], [np.nan, 1.0, 0.0], 2.0)


def _zeros_and_ones(column: pd.Series) -> Floats:
    remedy = (
        "To say what its values mean, give cause= the event of interest, and censored= the value "
        "for censoring unless that is 0. Any other value is then a competing event."
    )
    try:
        values = numbers(column, argument="event")
    except BayesTransportError as error:
        raise BayesTransportError(f"{error} {remedy}") from None
    if (wrong := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        row = int(wrong.argmax())
        raise BayesTransportError(
            f"event={column.name!r} is {values[row]:g} in {describe_row(column.index, row)}. "
            + remedy
        )
    return values


def entry_of(people: Participants) -> Floats:
    """When each came under observation."""
    return np.nan_to_num(people.extra.get("entry", np.zeros(len(people))))


def at_risk(people: Participants, times: Floats) -> Floats:
    """The number of people under observation just before each of some rising times."""
    entry = entry_of(people)
    # Whoever is there from the start is at risk of an event at time 0 too.
    first = np.where(entry > 0, np.searchsorted(times, entry, "right"), 0)
    past = np.searchsorted(times, people.outcome, "right")
    entered, left = (np.bincount(at, people.count, len(times) + 1) for at in (first, past))
    # Summed from the end, so that a curve whose last people have the event reaches exactly 0.
    return np.asarray(np.cumsum((left - entered)[:0:-1])[::-1])
