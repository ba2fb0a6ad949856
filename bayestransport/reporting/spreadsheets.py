"""Tables as files that are safe to open in a spreadsheet."""

import re

import pandas as pd

from bayestransport.files import PathLike, replacing

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?%?")


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as UTF-8 CSV, whole or not at all.

    A named or labelled index becomes the first columns. Text that a spreadsheet would run as a
    formula, such as ``=1+1``, gets a leading apostrophe. Numbers are left as they are.
    """
    unlabelled = table.index.names == [None] and pd.api.types.is_integer_dtype(table.index)
    flat = pd.DataFrame(table if unlabelled else table.reset_index(allow_duplicates=True))
    safe = flat.astype(object).map(_as_text).rename(columns=_as_text)
    with replacing(path) as scratch:
        # With CRLF as the terminator, a cell that holds either character is quoted.
        safe.to_csv(scratch, index=False, encoding="utf-8-sig", lineterminator="\r\n")


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
