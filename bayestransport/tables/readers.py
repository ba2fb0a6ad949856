"""Reading delimited text and the files of statistical packages."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.core.progress import working
from bayestransport.tables import sheets
from bayestransport.tables.labels import VALUE_LABELS
from bayestransport.tables.workbooks import WORKBOOKS, read_workbook

_SEPARATORS = ("\t", ";", ",", "|")
_HEAD_CHARACTERS = 2**21


@working("Reading the file")
def read_delimited(path: Path, origin: str) -> pd.DataFrame:
    """Read a CSV or TSV file, whatever its separator."""
    text = _text(path, origin)
    declared = re.match(r'"?sep=(.)"?\n', text)  # Excel's own hint.
    if declared:
        text = text[declared.end() - 1 :]
    separator = declared[1] if declared else _separator(text[:_HEAD_CHARACTERS])
    head = list(islice(_rows(text[:_HEAD_CHARACTERS], separator), sheets.HEAD_ROWS))
    position = sheets.find_header([row for _, row in head])
    line, header = head[position]
    lines = text.split("\n", line)
    body = "".join(lines[line:])
    # R quotes every label and leaves its missing values bare, which settles what NA means.
    quoting = lines[line - 1].startswith('"') and '"' in body[:_HEAD_CHARACTERS]
    # R's write.table starts each row with a quoted name that has no heading.
    row_names = int(quoting and _has_row_names(body, head[position:]))
    cells = _even_columns(body, separator, len(header) + row_names, quoting)
    if cells is not None:
        cells = cells[row_names:]
    else:
        header, cells = _uneven_columns(header, body, separator, line, origin)
        quoting = False
    # Two stray quotation marks would swallow the rows between them as one cell.
    if '"' in body and any(pc.any(pc.match_substring(cell, "\n")).as_py() for cell in cells):
        _require_closed_quotes(body, separator, line, origin)
    return sheets.typed_frame(header, cells, origin=origin, separator=separator, literal_na=quoting)


def _has_row_names(body: str, head: list[tuple[int, list[str]]]) -> bool:
    header, *rows = (row for _, row in head)
    is_named = body.startswith('"') and len({row[0] for row in rows if row}) == len(rows)
    return is_named and len(rows[0]) == len(header) + 1 and bool(rows[0][-1])


def _text(path: Path, origin: str) -> str:
    remedy = 'Save it with the UTF-8 encoding (in Excel: Save As, "CSV UTF-8").'
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BayesTransportError(f"{origin} is not UTF-8 text. {remedy}") from error
    if "\0" in text:
        raise BayesTransportError(f"{origin} holds NUL bytes, so it is not plain text. {remedy}")
    if not text or text.isspace():
        raise BayesTransportError(f"{origin} is empty. It needs a header row and data below it.")
    return text


def _rows(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its last line."""
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader)


def _separator(head: str) -> str:
    """The separator under which the header and most rows have the same several cells."""

    def agreement(separator: str) -> tuple[float, int]:
        rows = [row for _, row in islice(_rows(head, separator), sheets.HEAD_ROWS)]
        rows = rows[sheets.find_header(rows) :]
        widths = Counter(len(row) for row in rows if sheets.filled(row))
        width = len(rows[0])
        return (widths[width] / max(widths.total(), 1), width) if width > 1 else (0.0, 0)

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    # Decimal commas can split every row evenly, so a tab or semicolon that does so too wins.
    best = max(_SEPARATORS, key=lambda separator: round(scores[separator][0], 1))
    lone_column = not any(mark in head.lstrip().partition("\n")[0] for mark in _SEPARATORS)
    if best == "," and lone_column and re.fullmatch(r"\s*.*(\n+-?[0-9]+(,[0-9]+)?)+\s*", head):
        return "\t"
    return best if scores[best][1] else max(_SEPARATORS, key=head.partition("\n")[0].count)


def _even_columns(body: str, separator: str, width: int, quoting: bool) -> list[pa.Array] | None:
    """The cells by the quick parser, or None if the rows need a closer look."""
    from pyarrow import csv as arrow_csv

    if '"' in body and (f'{separator} "' in body or '\n "' in body):
        return None
    names = [str(position) for position in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body.encode()),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values='"' in body),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["NA"],
                strings_can_be_null=quoting,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns]


def _require_closed_quotes(body: str, separator: str, offset: int, origin: str) -> None:
    last = offset
    try:
        for line, _ in _rows(body, separator, strict=True):
            last = offset + line
    except csv.Error as error:
        raise BayesTransportError(
            f"{origin} has a quotation mark in line {last + 1} that is not closed. Close it or "
            "remove it."
        ) from error


def _uneven_columns(
    header: list[str], body: str, separator: str, offset: int, origin: str
) -> tuple[list[str], list[pa.Array]]:
    """Allow notes and spare separators, but no row whose cells may have slipped sideways."""
    rows = [
        (line, row)
        for line, row in _rows(body, separator)
        if sheets.filled(row) and not sheets.is_note(row)
    ]
    while len(header) > 1 and not header[-1].strip():
        header = header[:-1]
    for line, row in rows:
        if len(row) < len(header) or sheets.filled(row[len(header) :]):
            if any("\n" in cell for cell in row):
                _require_closed_quotes(body, separator, offset, origin)
            raise BayesTransportError(
                f"{origin} has {len(row)} cells in line {line + offset} ({listing(row, most=6)}) "
                f"but {len(header)} in its header ({listing(header, most=6)}). Give every row one "
                f"cell per column, quote values that contain {separator!r}, and remove any notes."
            )
    return header, sheets.columns_of([row for _, row in rows], len(header))


@working("Reading the file")
def read_statistical(path: Path, origin: str) -> pd.DataFrame:
    """Read a Stata, SAS or SPSS file, with its value labels and their codes."""
    try:
        import pyreadstat
    except ImportError as error:
        raise BayesTransportError(
            f"{origin} needs the reader for Stata, SAS and SPSS files. Install it with: "
            "pip install 'bayestransport[files]'"
        ) from error
    read = getattr(pyreadstat, _STATISTICAL[path.suffix.lower()])
    try:
        frame, about = read(str(path))
    except UnicodeDecodeError:
        if path.suffix.lower() != ".xpt":
            raise
        # A transport file does not record its encoding. What is not UTF-8 is SAS's own on Windows.
        frame, about = read(str(path), encoding="windows-1252")
    used = {}
    for name, labels in about.variable_value_labels.items():
        column = frame[name]
        codes = sorted(column.dropna().unique().tolist())
        if pd.api.types.is_numeric_dtype(column):
            used[name] = {code: labels[code] for code in codes if code in labels}
        # A few labels on a measurement, such as 90 = "90 or older", do not make it a factor.
        if all(code in labels for code in codes):
            order = dict.fromkeys(labels[code] for code in codes)
            frame[name] = pd.Categorical(column.map(labels), categories=list(order))
    frame.attrs[VALUE_LABELS] = used
    return frame


_STATISTICAL = {
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
}
READERS: dict[str, Callable[[Path, str], pd.DataFrame]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys(WORKBOOKS, read_workbook),
    **dict.fromkeys(_STATISTICAL, read_statistical),
}
