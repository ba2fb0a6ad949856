"""What a file holds, between its bytes and the live objects."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Record:
    """Named fields of one kind.

    A field holds None, a number, text, a numeric array, a record, or a tuple or dict of these.
    """

    kind: str
    fields: dict[str, Any]


# A file's records, by the names of their netCDF groups.
type Records = dict[str, Record]


class FormatError(Exception):
    """A file's records are not those of its format. The message completes "The file ..."."""


def require_names(found: Any, expected: Any, owner: str) -> None:
    if unknown := sorted(set(found) - set(expected)):
        raise FormatError(f"has {unknown[0]!r} in {owner}, which this release does not know")
    if missing := sorted(set(expected) - set(found)):
        raise FormatError(f"lacks {missing[0]!r} in {owner}")
