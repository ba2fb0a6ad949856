"""Finding columns by name, and reading them as numbers or factors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.errors import BayesTransportError, listing, suggestion
from bayestransport.tables.labels import (
    UNSEEN,
    VALUE_LABELS,
    Label,
    encode,
    factorize,
    fold,
    label_codes,
    label_key,
    levels_of,
    plain_label,
)
from bayestransport.tables.numerals import (
    MISSING_NUMBERS,
    Reading,
    best_reading,
    disagreement,
    readings,
)

# The key in a frame's attrs for a file's numeric columns that stay text, because they spell one
# number in two ways. As labels, 1.1 and 1.10 differ.
RESPELT = "bayestransport.respelt"
# And for the columns named in missing_codes=, with their codes.
EXPLAINED = "bayestransport.explained"

# Text that is all numerals reads as codes up to this many; beyond, it may be a measurement.
_MOST_CODES = 20
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal"}
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_DATE = (
    r"([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}"
    r"|[0-9]{1,2}[- ]?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ]?[0-9]{2,4})"
    r"([ t][0-9:.+z -]+)?"
)


def match_column(columns: Iterable[str], name: object) -> str | None:
    """The column that `name` means: itself, else the only one equal but for case and spaces."""
    matches = matching_columns(columns, name)
    return matches[0] if len(matches) == 1 else None


def find_column(columns: Iterable[str], name: object, *, argument: str) -> str:
    """The column that `name` means, or an error that suggests the nearest."""
    columns = list(columns)
    if not isinstance(name, str):
        raise BayesTransportError(
            f"{argument} must be the name of a column, not a value of type "
            f"{type(name).__name__}. Choose from: {listing(columns)}."
        )
    matches = matching_columns(columns, name)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise BayesTransportError(
            f"{argument}={name!r} could be any of the columns {listing(matches)}. Give the exact "
            "name, or rename the columns so that they differ."
        )
    raise BayesTransportError(
        f"{argument}={name!r} is not a column of the table. {suggestion(name, columns)}"
    )


def repeated_name(name: str, occurrence: int) -> str:
    """What a column is called when others share its header but not its values."""
    return f"{name} (duplicate {occurrence})"


def matching_columns(columns: Iterable[str], name: object) -> list[str]:
    """Every column that `name` could mean."""
    columns = list(columns)
    if not isinstance(name, str):
        return []
    if name in columns:
        return [name]
    wanted = fold(name)
    return [column for column in columns if fold(str(column)).split(" (duplicate ")[0] == wanted]


def numbers(series: pd.Series, *, argument: str, by_code: bool = False) -> NDArray[np.float64]:
    """A column as new floats: NaN for blanks, 0 and 1 for booleans. Text and infinities fail.

    `by_code` says that the user wrote the codes of a labelled factor, and so knows what they mean.
    """
    _refuse_dates(series, f"{argument}: column")
    codes = label_codes(series)
    if not (codes and (by_code or set(codes.values()) <= {0, 1})):
        _require_explained(series, argument)
    if series.dtype.kind in "biuf":
        values: NDArray[np.float64] = series.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    elif codes:
        values = series.map(codes).to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    elif pd.api.types.infer_dtype(series) in _NUMERIC_OBJECTS:
        values = series.where(series.notna(), np.nan).to_numpy(dtype=np.float64, copy=True)
    else:
        values = _text_as_numbers(series, argument)
    infinite = np.isinf(values)
    if infinite.any():
        raise BayesTransportError(
            f"{argument}: {describe_cell(series, int(infinite.argmax()))}, which is infinite. "
            "Correct the value, or empty the cell if it is unknown."
        )
    return values


def labelled_values(series: pd.Series) -> dict[float, str]:
    """The codes in a column whose value labels say more than the code does."""
    labels = series.attrs.get(VALUE_LABELS, {}).get(series.name, {})
    present = set(series.dropna().unique()) if labels else set()
    return {
        code: label
        for code, label in labels.items()
        if {code, label} & present and label_key(label) != label_key(code)
    }


def _require_explained(series: pd.Series, argument: str) -> None:
    if series.name in series.attrs.get(EXPLAINED, {}) or not (labels := labelled_values(series)):
        return
    shown = ", ".join(f"{code:g} = {label!r}" for code, label in list(labels.items())[-6:])
    raise BayesTransportError(
        f"{argument}: column {series.name!r} is used as a number, but has labelled codes "
        f"({shown}). List those that mean blank in missing_codes={{{series.name!r}: [...]}}, or "
        "give an empty list if all are real values. Or pass a DataFrame of plain numbers."
    )


def describe_cell(series: pd.Series, position: int) -> str:
    """Name a cell's column, value and row for a message."""
    value = series.iloc[position]
    shown = repr(value.item() if isinstance(value, np.generic) else value)
    shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
    return f"column {series.name!r} holds {shown} in {describe_row(series.index, position)}"


def describe_row(index: pd.Index, position: int) -> str:
    """Name a row, counting from 1 below the header even after rows have been dropped."""
    number = index[position] if index.dtype.kind in "iu" else position
    return f"row {number + 1} of the data"


@dataclass(frozen=True)
class Covariate:
    """A column that the model reads. `levels` is None for a number."""

    name: str
    levels: tuple[Label, ...] | None = None


def describe_covariate(series: pd.Series, *, categorical: bool = False) -> Covariate:
    """Decide whether a column is a number or a factor, and find a factor's levels.

    Text, booleans and categories are factors, and so is anything if `categorical` is set.
    """
    name = str(series.name)
    if not categorical:
        _refuse_dates(series, "Column")
    if not categorical and _holds_numbers(series):
        if np.isnan(numbers(series, argument="covariate")).all():
            raise _empty(name)
        return Covariate(name)
    levels = levels_of(series)
    if not levels:
        raise _empty(name)
    return Covariate(name, levels)


def conform(frame: pd.DataFrame, covariates: Sequence[Covariate], *, argument: str) -> pd.DataFrame:
    """The covariates' columns, under the model's names and in its types.

    A number is float64. A factor is a Categorical whose categories are the covariate's levels,
    followed by any others found here. Blanks stay NaN, and the index is kept.
    """
    conformed = {}
    for covariate in covariates:
        name = match_column(frame.columns, covariate.name)
        if name is None and not matching_columns(frame.columns, covariate.name):
            raise BayesTransportError(
                f"{argument} has no column {covariate.name!r}, which the model uses. Add it or "
                f"rename one. {suggestion(covariate.name, frame.columns)}"
            )
        series = frame[name or find_column(frame.columns, covariate.name, argument=argument)]
        if covariate.levels is None:
            conformed[covariate.name] = numbers(series, argument=argument)
            continue
        codes = encode(series, covariate.levels)
        unseen = codes == UNSEEN
        others = levels_of(series[unseen]) if unseen.any() else ()
        if others:
            codes[unseen] = len(covariate.levels) + encode(series[unseen], others)
        categories = pd.Index([*covariate.levels, *others])
        conformed[covariate.name] = pd.Categorical.from_codes(codes, categories)
    return pd.DataFrame(conformed, index=frame.index, copy=False)


def _empty(name: str) -> BayesTransportError:
    return BayesTransportError(f"Column {name!r} is blank in every row. Fill it or leave it out.")


def _refuse_dates(series: pd.Series, opening: str) -> None:
    if series.dtype.kind in "Mm" or isinstance(series.dtype, pd.PeriodDtype):
        raise _dates(series, opening)


def _dates(series: pd.Series, opening: str) -> BayesTransportError:
    return BayesTransportError(
        f"{opening} {series.name!r} holds dates or durations. Turn it into a number, such as the "
        "year or the days since enrolment."
    )


def _distinct_texts(series: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    """Each row's position among the distinct texts that are not a missing number, and those."""
    codes, values = factorize(series)
    labels = map(plain_label, values)
    texts = pd.Series(["" if label is None else str(label) for label in labels], dtype="str")
    texts = texts.str.lower()
    present = ~texts.isin(MISSING_NUMBERS).to_numpy()
    renumbered = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)
    return renumbered[codes], texts[present].reset_index(drop=True)


def _text_as_numbers(series: pd.Series, argument: str) -> NDArray[np.float64]:
    codes, texts = _distinct_texts(series)
    if texts.isin([*_TRUTH, "0", "1"]).all():
        texts = texts.replace(_TRUTH)
    point, comma = readings(texts)
    reading = best_reading(point, comma)
    doubt = disagreement(point, comma)
    if doubt is not None:
        raise BayesTransportError(
            f"{argument}: {describe_cell(series, int(np.argmax(codes == doubt)))}, which could be "
            f"{point.values[doubt]:g} or {comma.values[doubt]:g}. Save numbers without thousands "
            "separators and with a decimal point."
        )
    if not reading.valid.all():
        raise BayesTransportError(
            f"{argument}: {_first_stray(series, codes, reading)}, which is not a number. Correct "
            "the value, or empty the cell if it is unknown."
        )
    if not point.valid.all():
        raise BayesTransportError(
            f"{argument}: {_first_stray(series, codes, point)}, which is not a number with a "
            "decimal point. Write decimals with a point, or save the file with semicolons between "
            "the columns."
        )
    if not reading.complete:
        plain = np.append(~reading.percent & (reading.values != 0), False)[codes]
        raise BayesTransportError(
            f"{argument}: {describe_cell(series, int(plain.argmax()))} but percentages such as "
            f"{texts[reading.percent].iloc[0]!r} elsewhere. Put a % sign on every value or on none."
        )
    return np.append(reading.values, np.nan)[codes]


def _first_stray(series: pd.Series, codes: NDArray[np.intp], reading: Reading) -> str:
    return describe_cell(series, int(np.append(~reading.valid, False)[codes].argmax()))


def _holds_numbers(series: pd.Series) -> bool:
    """Whether a column is a measurement. One that only nearly is must not pass as a factor."""
    if series.dtype.kind == "b" or isinstance(series.dtype, pd.CategoricalDtype):
        return False
    kind = pd.api.types.infer_dtype(series)
    if kind in _NUMERIC_OBJECTS:
        return True
    codes, texts = _distinct_texts(series)
    if not texts.str.contains("[0-9]").any():
        return False
    rows = codes[codes >= 0]
    if texts.str.fullmatch(_DATE).to_numpy(dtype=bool)[rows].mean() > 0.5:
        raise _dates(series, "Column")
    reading = best_reading(*readings(texts))
    as_factor = f"If the column holds categories, write the term as C({_quoted(series.name)})."
    if not reading.valid.all():
        if reading.valid[rows].mean() > 0.5:
            raise BayesTransportError(
                f"The mostly numeric {_first_stray(series, codes, reading)}, which is not a "
                f"number. Correct the value, or empty the cell if it is unknown. {as_factor}"
            )
        return False
    if kind != "string" or texts.str.endswith("%").any():
        return True
    if len(texts) <= _MOST_CODES and disagreement(*readings(texts)) is None:
        return False
    numbers(series, argument="covariate")  # A doubtful cell is the better thing to name.
    if series.name in series.attrs.get(RESPELT, ()):
        return True
    raise BayesTransportError(
        f"Column {series.name!r} holds {len(texts):,} different numbers stored as text, such as "
        f"{texts.iloc[-1]!r}. Write them plainly, or convert them with pandas.to_numeric. "
        f"{as_factor}"
    )


def _quoted(name: object) -> str:
    return str(name) if str(name).isidentifier() else f"`{name}`"
