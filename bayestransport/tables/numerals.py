"""Numbers as people type them: decimal commas, thousands marks, percentages."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Mark = Literal[".", ","]

# What statistics packages, spreadsheets and databases write for a missing number, in lower case.
# "None" is absent on purpose: it is a dose, or an arm.
MISSING_NUMBERS = ("", ".", "na", "n/a", "#n/a", "nan", "<na>", "null", "#null!", "\\n")

_SPACES = " \u00a0\u2009\u202f'\u2019"
_MINUS = "\u2212"


@dataclass(frozen=True)
class Reading:
    """Texts read as numbers under one decimal mark. What is not a number is NaN."""

    values: NDArray[np.float64]
    percent: NDArray[np.bool_]

    @property
    def valid(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    @property
    def complete(self) -> bool:
        """Every text is a number, and percentages do not mix with plain numbers other than 0."""
        plain = ~self.percent & (self.values != 0)
        return bool(self.valid.all() and not (self.percent.any() and plain.any()))


def read_numerals(texts: pd.Series, mark: Mark, *, grouped: bool = True) -> Reading:
    """Read trimmed texts with `mark` as the decimal mark; `grouped` allows the other in 1,234."""
    other = "," if mark == "." else "."
    groups = f"[{_SPACES}{other if grouped else ''}]"
    point = re.escape(mark)
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{3}})+)"
    number = rf"(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)"
    pattern = rf"[-+{_MINUS}]?{number}(?:[eE][-+]?[0-9]+|[{_SPACES}]?%)?"
    valid = texts.str.fullmatch(pattern).to_numpy(dtype=bool)
    percent = valid & texts.str.endswith("%").to_numpy(dtype=bool)
    plain = texts[valid].str.replace(groups, "", regex=True)
    # As an exponent, 7.1% is exactly the float 0.071, which dividing by 100 would miss.
    for old, new in ((mark, "."), (_MINUS, "-"), ("%", "e-2")):
        plain = plain.str.replace(old, new, regex=False)
    values = np.full(len(texts), np.nan)
    values[valid] = plain.astype("float64[pyarrow]").to_numpy(dtype=np.float64)
    return Reading(values, percent)


def readings(texts: pd.Series) -> tuple[Reading, Reading]:
    """The texts with a decimal point and with a decimal comma.

    A point counts as a thousands mark only if some text proves it, as 1.234,5 does.
    """
    proven = bool(texts.str.contains(r"\.[0-9]{3}[.,][0-9]").any())
    return read_numerals(texts, "."), read_numerals(texts, ",", grouped=proven)


def disagreement(point: Reading, comma: Reading) -> int | None:
    """Where two complete readings first differ: such a text could be either number."""
    if not (point.complete and comma.complete):
        return None
    differing = np.flatnonzero(point.values != comma.values)
    return int(differing[0]) if len(differing) else None


def best_reading(point: Reading, comma: Reading) -> Reading:
    """The reading that makes numbers of the most texts."""
    return comma if comma.valid.sum() > point.valid.sum() else point
