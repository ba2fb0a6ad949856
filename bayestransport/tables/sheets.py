"""From the cells of a text file or a worksheet to typed columns."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayestransport.core.errors import BayesTransportError, warn
from bayestransport.tables.columns import RESPELT, repeated_name
from bayestransport.tables.labels import in_doubt, label_key, names_a_region
from bayestransport.tables.numerals import (
    MISSING_NUMBERS,
    Mark,
    disagreement,
    read_numerals,
    readings,
)

HEAD_ROWS = 200

_MISSING_LABELS = ("#N/A", "#NULL!", "NaN", "nan", "<NA>", "\\N", ".")
_NUMERAL = re.compile(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?%?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
_NOTE = re.compile(r"# .*|(sources?|notes?) ?:.*|\([0-9]+ rows?.*\)", re.IGNORECASE | re.DOTALL)
_PADDED = r"^0[0-9]+$|\.[0-9]*[1-9]0+$"
_EXACT_INTEGERS = 2**53
_SAMPLE = 2000


def filled(row: Sequence[str]) -> int:
    """How many of a row's cells hold something."""
    return len(list(filter(str.strip, row)))


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The position of the header among a sheet's first rows, below any title and blank rows."""
    counts = [filled(row) for row in rows]
    first = next((index for index, count in enumerate(counts) if count), 0)
    sizes = sorted(count for count in counts if count)
    if not sizes:
        return first
    typical = sizes[len(sizes) // 2] if len(sizes) > 8 else sizes[-1]
    for index, row in enumerate(rows):
        if not counts[index] or (index == first and _is_comment(row)):
            first += index == first
            continue
        # A header may leave the column of row names unnamed, but is otherwise as wide as the data.
        wide = counts[index] >= max(typical - 1, min(typical, 2))
        row_names = typical == 2 and len(row) == 2 and not row[0].strip()
        if (wide or row_names) and not _is_preamble(rows, counts, index):
            return index
    return min(first, len(rows) - 1)


def _is_comment(row: Sequence[str]) -> bool:
    return row[0].startswith("# ") and not row[0].startswith("# of ")


def _is_preamble(rows: Sequence[Sequence[str]], counts: list[int], index: int) -> bool:
    """Whether a row is followed by a better header: all words, wider or set apart, over numbers."""
    below = [later for later in range(index + 1, len(rows)) if counts[later]]
    if len(below) < 2 or _has_numbers(rows[below[0]]):
        return False
    apart = below[0] > index + 1 and below[1] == below[0] + 1 and counts[below[0]] >= counts[index]
    if not (apart or counts[below[0]] > counts[index]):
        return False
    words = [
        bool(cell.strip()) and cell.strip().lower() not in MISSING_NUMBERS
        for cell in rows[below[0]]
    ]
    pairs = zip(words, rows[below[1]], strict=False)
    return any(word and _NUMERAL.fullmatch(cell.strip()) for word, cell in pairs)


def _has_numbers(row: Sequence[str]) -> bool:
    return any(_NUMERAL.fullmatch(cell.strip()) for cell in row)


def is_note(row: Sequence[str]) -> bool:
    """Whether a row is a comment or a source line."""
    return bool(row) and _NOTE.fullmatch(row[0].strip()) is not None and filled(row) == 1


def columns_of(rows: Sequence[Sequence[str]], width: int) -> list[pa.Array]:
    """Rows of text as columns, with short rows padded."""
    return [
        pa.array([row[index] if index < len(row) else "" for row in rows], pa.string())
        for index in range(width)
    ]


def name_columns(header: Sequence[object], columns: Sequence[pd.Series]) -> dict[str, pd.Series]:
    """Give columns distinct names. Unequal columns under one header are set apart, not chosen."""
    groups: dict[str, list[pd.Series]] = {}
    for position, (cell, column) in enumerate(zip(header, columns, strict=True)):
        group = groups.setdefault(str(cell) or f"column {position + 1}", [])
        if not any(column.equals(other) for other in group):
            group.append(column)
    return {
        name if len(group) == 1 else repeated_name(name, occurrence): column
        for name, group in groups.items()
        for occurrence, column in enumerate(group, start=1)
    }


def typed_frame(
    header: Sequence[str],
    cells: Sequence[pa.Array],
    *,
    origin: str,
    separator: str | None = None,
    literal_na: bool = False,
) -> pd.DataFrame:
    """Trim cells, drop blank rows and make numbers of the columns that hold nothing else.

    `literal_na` says that the file's own missing values are already null, so that any NA left
    among labels is a label.
    """
    names = [" ".join(name.split()) for name in header]
    columns = _data_rows(names, [_trimmed(column) for column in cells], origin)
    kept = [i for i, column in enumerate(columns) if names[i] or column.null_count < len(column)]
    if kept and all(_NUMERAL.fullmatch(names[i]) for i in kept):
        raise BayesTransportError(
            f"{origin} starts with numbers where the column names should be. Add a header row."
        )
    names, columns = [names[i] for i in kept], [columns[i] for i in kept]
    mark: Mark | None = "." if separator == "," else _decimal_mark(columns)
    typed, respelt = [], []
    for name, column in zip(names, columns, strict=True):
        values = _plain_numbers(column, mark)
        if values is None:
            series = _from_text(column, mark, separator, literal_na)
        else:
            series = pd.Series(values)
        if series.dtype.kind == "f":
            series = _numeric(column, series.to_numpy())
            if series.dtype == "str":
                respelt.append(name)
        typed.append(series)
    frame = pd.DataFrame(name_columns(names, typed), copy=False)
    frame.attrs = {RESPELT: respelt} if respelt else {}
    return frame


def _trimmed(column: pa.Array) -> pa.Array:
    column = pc.utf8_trim_whitespace(column)
    blank = pc.equal(column, "")
    return pc.if_else(blank, None, column) if pc.any(blank).as_py() else column


def _data_rows(names: list[str], columns: list[pa.Array], origin: str) -> list[pa.Array]:
    """Leave out blank rows, repeats of the header, and notes or a total under the table."""
    keep = np.zeros(len(columns[0]), dtype=bool)
    repeat = np.full(len(keep), len(columns) > 1)
    for name, column in zip(names, columns, strict=True):
        keep |= np.asarray(column.is_valid())
        if repeat.any():
            repeat &= np.asarray(pc.equal(column.fill_null(""), name))
    keep &= ~repeat
    for last in np.flatnonzero(keep)[:0:-1]:
        row = [column[last].as_py() or "" for column in columns]
        label = next(cell for cell in row if cell)
        if _is_total(label, columns[row.index(label)]) and any(
            _sums_up(column[: last + 1]) for column in columns
        ):
            warn(f"{origin} ends with a row labelled {label!r}, which was left out as a total.")
        elif not is_note(row):
            break
        keep[last] = False
    return columns if keep.all() else [column.filter(pa.array(keep)) for column in columns]


def _is_total(label: str, column: pa.Array) -> bool:
    return bool(_TOTAL.fullmatch(label)) and pc.sum(pc.equal(column, label)).as_py() == 1


def _sums_up(column: pa.Array) -> bool:
    """Whether the last cell is the sum of those above, give or take rounding."""
    if not column[-1].is_valid:
        return False
    texts = column.drop_null().to_pandas()
    for mark in (".", ","):
        values = read_numerals(texts, mark).values
        parts, total = values[:-1][~np.isnan(values[:-1])], values[-1]
        if np.count_nonzero(parts) > 1 and abs(parts.sum() - total) < 0.02 * abs(total):
            return True
    return False


def _decimal_mark(columns: Sequence[pa.Array]) -> Mark | None:
    """The decimal mark that the file's unambiguous numbers agree on, if they do."""
    marks: set[Mark] = set()
    for column in columns:
        texts = pc.unique(column.drop_null()[:_SAMPLE]).to_pandas()
        point, comma = (read_numerals(texts, mark).valid.sum() for mark in (".", ","))
        if point != comma and max(point, comma) > len(texts) / 2:
            marks.add("." if point > comma else ",")
    return marks.pop() if len(marks) == 1 else None


def _plain_numbers(column: pa.Array, mark: Mark | None) -> np.ndarray | None:
    """The quick way, for a column that holds only plainly written numbers."""
    if mark != "." and pc.any(pc.match_substring(column, ".")).as_py():
        return None
    try:
        # A failing cast is slow, so a few cells go first.
        pc.cast(column[:50], pa.float64())
        return np.asarray(pc.cast(column, pa.float64()))
    except pa.ArrowInvalid:
        return None


def _numeric(column: pa.Array, values: np.ndarray) -> pd.Series:
    """Numbers as integers where they are, and as text where they are codes that would collide."""
    blank = np.isnan(values)
    known = values[~blank]
    if not (len(known) and np.isfinite(known).all()):
        return pd.Series(values)
    is_whole, large = (known == np.rint(known)).all(), np.abs(known).max() >= _EXACT_INTEGERS
    cells = pc.if_else(pa.array(blank), None, column)
    if (large and pc.all(pc.utf8_is_digit(cells)).as_py()) or _collide(cells, values):
        return cells.to_pandas()
    return pd.Series(values.astype(np.int64) if is_whole and not (large or blank.any()) else values)


def _collide(cells: pa.Array, values: np.ndarray) -> bool:
    """Whether one number is written as two labels, such as 01 and 1, or 1.1 and 1.10."""
    # The pattern is slow, so it is first tried on the few distinct cells that could match it.
    possible = pc.or_(pc.ends_with(cells, "0"), pa.array(values == np.rint(values)))
    if not pc.any(pc.match_substring_regex(pc.unique(cells.filter(possible)), _PADDED)).as_py():
        return False
    padded = pc.match_substring_regex(cells, _PADDED).fill_null(False)
    rows = np.isin(values, np.unique(values[np.asarray(padded)]))
    spellings = pc.unique(cells.filter(pa.array(rows))).to_pylist()
    count = len(np.unique(values[rows]))
    return len(spellings) > count and len(set(map(label_key, spellings))) > count


def _from_text(
    column: pa.Array, mark: Mark | None, separator: str | None, literal_na: bool
) -> pd.Series:
    """A column as numbers or booleans if every cell is one or is missing, otherwise as labels."""
    series = column.to_pandas()
    codes, uniques = pd.factorize(series)
    texts = pd.Series(uniques, dtype="str")
    present = ~texts.str.lower().isin(MISSING_NUMBERS).to_numpy()
    texts = texts[present]
    truths = texts.str.lower()
    values = np.full(len(present) + 1, np.nan)
    if len(texts) and truths.isin(["true", "false"]).all():
        values[:-1][present] = truths == "true"
        flags = pd.Series(values[codes])
        return flags.astype("boolean" if flags.hasnans else bool)
    parsed = _numerals(texts, mark, separator) if len(texts) else None
    if isinstance(parsed, str):
        return pd.Series(parsed, index=series.index)
    if parsed is not None:
        values[:-1][present] = parsed
        return pd.Series(values[codes])
    missing = list(_MISSING_LABELS)
    if not literal_na and not present.all() and not _na_is_a_label(texts):
        missing.append("NA")
    return series if present.all() else series.mask(series.isin(missing))


def _numerals(
    texts: pd.Series, mark: Mark | None, separator: str | None
) -> np.ndarray | str | None:
    """The texts as numbers, or a cell in doubt if they could be two sets of numbers."""
    if not texts.str.contains("[0-9]").all():
        return None
    point, comma = read_numerals(texts, "."), read_numerals(texts, ",")
    if separator == ",":
        return point.values if point.complete else None
    either = disagreement(point, comma)
    if either is None:
        # A column left as text is refused, with its row and value, if it is used as a number.
        return next((reading.values for reading in readings(texts) if reading.complete), None)
    text = texts.iloc[either]
    if mark == "." or (mark is None and separator != ";" and "." in text):
        return point.values
    # Another column's 1,3 may be a list of answers, so it never turns 34.610 into 34610.
    if mark == "," and "," in text:
        return comma.values
    return in_doubt(
        f"{text!r}, and nothing in its file shows whether that marks decimals or thousands. Save "
        "it without thousands separators and with commas between the columns."
    )


def _na_is_a_label(others: pd.Series) -> bool:
    """NA is R's blank, unless it stands among regions or other codes in capitals."""
    codes = others.str.fullmatch("[A-Z]{2,5}") & ~others.isin(["YES", "NO", "MALE"])
    return bool(len(others) and codes.all()) or names_a_region(others[:300])
