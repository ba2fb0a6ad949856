"""Tell a level that the trial never saw from another spelling of one that it did."""

import re
from collections.abc import Collection, Sequence

from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.tables.labels import Label

_SHORTEST_WORD = 5
_MOST_PAIRS = 200_000


def check_levels(column: str, target: Collection[Label], trial: Sequence[Label]) -> None:
    """Refuse target levels that share nothing with the trial's, or look like respellings."""
    known = set(trial)
    unseen = [level for level in target if level not in known]
    if not unseen:
        return
    both = f"The target has {listing(target)}; the trial has {listing(trial)}."
    if len(unseen) == len(target):
        raise BayesTransportError(
            f"Column {column!r} has no level in common between target and trial. {both} Recode one "
            "to match the other. If the levels truly differ, the trial says nothing of this target."
        )
    if any(len(str(level)) == 1 for level in trial):  # Letters are then codes, not initials.
        unseen = [level for level in unseen if len(str(level)) > 1]
    for level in unseen[: max(_MOST_PAIRS // len(trial), 1)]:
        for other in trial:
            if _respelt(str(level).casefold(), str(other).casefold()):
                raise BayesTransportError(
                    f"Column {column!r} of the target has {level!r}, which looks like another "
                    f"spelling of the trial's {other!r}. {both} Recode it to match, or give it a "
                    "plainly different name if it is a different level."
                )


def _respelt(first: str, second: str) -> bool:
    # Numbers and signs carry meaning: "site 11" is not "site 1", nor "<50" ">50".
    words = [re.findall(r"[^\W\d_]+|\d+|[<>=+≤≥]|-$|^-", text) for text in (first, second)]
    if words[0] and "".join(words[0]) == "".join(words[1]):
        return re.findall(r"\d+", first) == re.findall(r"\d+", second)
    if len(words[0]) != len(words[1]):
        return False
    differing = [sorted(pair, key=len) for pair in zip(*words, strict=True) if pair[0] != pair[1]]
    if len(differing) != 1 or not "".join(differing[0]).isalpha():
        return False
    short, long = differing[0]
    if len(words[0]) == 1 and len(short) == 1:
        return long[0] == short and (len(long) > 3 or long in ("yes", "no"))
    return _typo(short, long)


def _typo(short: str, long: str) -> bool:
    """Whether one letter was dropped or two were swapped.

    A changed letter is too often another word: "north" and "worth", "siteA" and "siteB".
    """
    if len(short) == len(long) >= _SHORTEST_WORD - 1:
        swaps = (long[:i] + long[i + 1] + long[i] + long[i + 2 :] for i in range(1, len(long) - 1))
        return short in swaps
    if len(long) < _SHORTEST_WORD or long.rstrip("ivx") == short.rstrip("ivx"):
        return False
    return any(short == long[:i] + long[i + 1 :] for i in range(1, len(long)))
