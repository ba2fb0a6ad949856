"""Labels of arms, studies and factor levels, and when two of them are the same."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.errors import BayesTransportError, listing, suggestion, warn

type Label = str | int | float | bool

BLANK = -1
UNSEEN = -2
# Starts a cell that its file leaves in doubt, followed by why. Only using its column is an error.
_DOUBT = "\ufffd?"
# The key in a frame's attrs for the value labels of a Stata or SPSS file, by column and code.
VALUE_LABELS = "bayestransport.value_labels"

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad"))
_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-")
_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)\.0+")
_NUMERAL = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]{1,30})?%?")
_GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+")
_PERHAPS_BLANK = {"NA", "N/A", "n/a", "NULL", "nan", "NaN", "<NA>"}
_REGIONS = re.compile(
    r"eur?|emea|apac|latam|row|mena|asia.*|.*europe|.*africa|oceania|(latin|south) america"
)


def in_doubt(reason: str) -> str:
    """What stands in for a cell that cannot be read. `reason` goes on from "The column holds"."""
    return _DOUBT + reason


def label_codes(series: pd.Series) -> dict[str, float]:
    """The code behind each value label of a factor, unless codes share a label."""
    labels = series.attrs.get(VALUE_LABELS, {}).get(series.name, {})
    codes = {label: code for code, label in labels.items()}
    is_factor = isinstance(series.dtype, pd.CategoricalDtype)
    if is_factor and len(codes) == len(labels) and set(series.cat.categories) <= set(codes):
        return codes
    return {}


def plain_label(value: object) -> Label | None:
    """A cell as a plain Python value with tidy spaces, or None if it is blank."""
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFC", value).translate(_INVISIBLE).split()) or None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if pd.isna(value) is True:
        return None
    if isinstance(value, float | np.floating | Decimal):
        number = float(str(value))  # Through text, so that a 32-bit 0.1 is 0.1.
        if number.is_integer():
            return int(number)
        narrow = np.float32(number)
        return float(str(narrow)) if float(narrow) == number else number  # even once widened
    return str(value)


def fold(text: str) -> str:
    """Text without its letter case, spare spaces or Unicode form."""
    text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE).translate(_DASHES)
    return " ".join(text.casefold().split())


def label_key(value: object) -> str:
    """The identity of a label, which is empty for a blank.

    Spare spaces, letter case and Unicode form do not count, and 1, 1.0, "1", True and "TRUE"
    agree. Leading zeros do count: "01" is not "1".
    """
    label = plain_label(value)
    key = "" if label is None else fold(str(label))
    whole = _WHOLE.fullmatch(key)
    return whole[1] if whole else {"true": "1", "false": "0"}.get(key, key)


def names_a_region(labels: Iterable[object]) -> bool:
    """Whether labels are parts of the world, among which NA is North America."""
    return any(_REGIONS.fullmatch(label_key(label)) for label in labels)


def factorize(series: pd.Series) -> tuple[NDArray[np.intp], list[object]]:
    """Each row's position among the distinct values (-1 if missing), and those values."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, categories = series.array.codes.astype(np.intp), series.dtype.categories
        is_used = np.bincount(codes + 1, minlength=len(categories) + 1)[1:] > 0
        return np.append(np.cumsum(is_used) - 1, -1)[codes], list(categories[is_used])
    try:
        codes, values = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise BayesTransportError(
            f"Column {series.name!r} holds lists or other collections. Give one value per cell."
        ) from error
    found = list(values.to_numpy()) if values.dtype == np.float32 else values.tolist()
    for text in found if isinstance(values.dtype, pd.StringDtype) else ():
        if text.startswith(_DOUBT):
            raise BayesTransportError(f"Column {series.name!r} holds {text.removeprefix(_DOUBT)}")
    return codes, found


def levels_of(series: pd.Series) -> tuple[Label, ...]:
    """The labels that occur: in category order for a Categorical, otherwise sorted.

    Spellings of one label are merged under the commonest, with a warning. Case still tells
    apart the categories of a Categorical, and genotypes such as AA, Aa and aa.
    """
    codes, values = factorize(series)
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    spellings: dict[str, dict[Label, int]] = defaultdict(lambda: defaultdict(int))
    for value, count in zip(values, np.bincount(codes[codes >= 0]), strict=True):
        label = plain_label(value)
        if label is not None:
            key = label_key(label)
            spellings[str(label) if declared or _is_genotype(key) else key][label] += int(count)
    levels = [
        min(counts.items(), key=lambda item: (-item[1], _order(item[0])))[0]
        for counts in spellings.values()
    ]
    if declared:
        return tuple(levels)
    _warn_of_doubts(series.name, [sorted(counts, key=_order) for counts in spellings.values()])
    return tuple(sorted(levels, key=_order))


def encode(series: pd.Series, levels: Sequence[Label]) -> NDArray[np.int64]:
    """Each row's position in `levels`, or `BLANK`, or `UNSEEN`."""
    codes, values = factorize(series)
    positions = _positions(values, levels, declared=isinstance(series.dtype, pd.CategoricalDtype))
    if set(positions) == {UNSEEN} and (behind := label_codes(series)):
        positions = _positions([behind[str(value)] for value in values], levels, declared=True)
    return np.array([*positions, BLANK], dtype=np.int64)[codes]


def match_label(value: object, levels: Sequence[Label]) -> int:
    """The position of one value in `levels`, or `BLANK`, or `UNSEEN`."""
    return _positions([value], levels, declared=False)[0]


def find_label(value: object, levels: Sequence[Label], *, argument: str) -> int:
    """The position in `levels` of the label that the user named."""
    position = match_label(value, levels)
    if position < 0:
        raise BayesTransportError(
            f"{argument}={value!r} is not among the labels in the data. {suggestion(value, levels)}"
        )
    return position


def _positions(values: Sequence[object], levels: Sequence[Label], *, declared: bool) -> list[int]:
    """Match by spelling, then by key, then as a number, the last two only where it is safe."""
    labels = [plain_label(value) for value in values]
    spelt = {str(plain_label(level)): position for position, level in enumerate(levels)}
    positions = [BLANK if label is None else spelt.get(str(label), UNSEEN) for label in labels]
    for identity, may_merge in ((_caseless, not declared), (_as_number, False)):
        if UNSEEN not in positions:
            break
        known = _unique_positions(levels, identity)
        found = [
            known.get(identity(label), UNSEEN) if position == UNSEEN else position
            for label, position in zip(labels, positions, strict=True)
        ]
        if identity is _as_number:  # Two texts are never compared as numbers: 1.1 is not 1.10.
            found = [
                old if new >= 0 and isinstance(label, str) and isinstance(levels[new], str) else new
                for label, old, new in zip(labels, positions, found, strict=True)
            ]
        claims = Counter(position for position, _ in set(zip(found, labels, strict=True)))
        positions = [
            new if may_merge or claims[new] == 1 else old
            for old, new in zip(positions, found, strict=True)
        ]
    return positions


def _unique_positions(
    levels: Sequence[Label], identity: Callable[[object], object]
) -> dict[object, int]:
    known: dict[object, int] = {}
    for position, level in enumerate(levels):
        key = identity(level)
        known[key] = UNSEEN if key is None or key in known else position
    return known


def _caseless(label: object) -> object:
    key = label_key(label)
    return None if _is_genotype(key) else key


def _as_number(label: object) -> object:
    """What a file reader would make of the label, so that "01" finds 1 and "5%" finds 0.05."""
    key = label_key(label)
    return Decimal(key.replace("%", "e-2")) if _NUMERAL.fullmatch(key) else None


def _is_genotype(key: str) -> bool:
    return _GENOTYPE.fullmatch(key) is not None


def _order(label: Label) -> tuple[bool, float, str, str]:
    if isinstance(label, str):
        return True, 0.0, label.casefold(), label
    return False, label, "", ""


def _warn_of_doubts(column: object, spellings: list[list[Label]]) -> None:
    merged = [group for group in spellings if len(group) > 1]
    if merged:
        warn(
            f"Column {column!r} spells a label in more than one way, and these count as one: "
            f"{listing(merged, most=5)}. If they differ on purpose, rename them or make the "
            "column a pandas Categorical."
        )
    labels = [group[0] for group in spellings]
    doubtful = [label for label in labels if label in _PERHAPS_BLANK]
    if doubtful and not (doubtful == ["NA"] and names_a_region(labels)):
        warn(
            f"Column {column!r} holds {listing(doubtful)}, which counts as a label. If it means "
            "a missing value, empty those cells."
        )
