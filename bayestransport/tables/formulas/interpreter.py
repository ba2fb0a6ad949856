"""Computing a checked expression over the rows of a table.

Truth values are floats, so that a blank stays unknown (NaN) through comparisons and logic.
"""

import ast
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, suggestion
from bayestransport.tables.columns import describe_row, numbers
from bayestransport.tables.formulas import transforms
from bayestransport.tables.labels import BLANK, encode, label_codes, levels_of, match_label

MOST_POWER = 20

_OPERATIONS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_ELEMENTWISE: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.absolute,
    "minimum": np.minimum,
    "maximum": np.maximum,
}


def called(node: ast.expr) -> str | None:
    """The name of the function that a node calls, if it is a call."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def unwrapped(node: ast.expr) -> ast.expr:
    """A node without any I() round it."""
    while isinstance(node, ast.Call) and called(node) == "I":
        node = node.args[0]
    return node


def is_logical(node: ast.expr) -> bool:
    """Whether a node is true or false by construction."""
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not | ast.Invert)
    return isinstance(node, ast.Compare | ast.BoolOp)


@dataclass
class Interpreter:
    """Evaluates nodes on `frame`. Transforms are learned into `state` only if `learning`."""

    frame: pd.DataFrame
    state: dict[str, Any] = field(default_factory=dict)
    weights: Floats | None = None
    learning: bool = True
    check_labels: bool = True
    _keys: dict[ast.expr, str] = field(default_factory=dict)
    _compared: dict[ast.expr, Floats] = field(default_factory=dict)

    def number(self, node: ast.expr) -> Floats:
        """One number for each row."""
        match node := unwrapped(node):
            case ast.Name(id=name):
                return numbers(self.frame[name], argument="arithmetic needs numbers", by_code=True)
            case ast.Constant(value=int() | float() as value):
                return np.full(len(self.frame), float(value))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return self.number(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.UnaryOp(operand=operand):
                return 1 - self.truth(operand)
            case ast.BinOp(left=left, op=operator, right=right):
                return self._compute(node, _OPERATIONS[type(operator)], [left, right])
            case ast.BoolOp(op=operator, values=values):
                parts = [self.truth(value) for value in values]
                return _all(parts) if isinstance(operator, ast.And) else _any(parts)
            case ast.Compare(left=left, ops=operators, comparators=rights):
                # Chains read their middle operand twice, which nesting would compound.
                if node not in self._compared:
                    triples = zip([left, *rights], operators, rights, strict=False)
                    self._compared[node] = _all([self._compare(*triple) for triple in triples])
                return self._compared[node]
            case ast.Call(func=ast.Name(id=name)) if name in _ELEMENTWISE:
                operands = [*node.args, *(keyword.value for keyword in node.keywords)]
                return self._compute(node, _ELEMENTWISE[name], operands)
            case ast.Call(func=ast.Name(id="center" | "scale")):
                return self.transform(node)
        raise BayesTransportError(
            f"{ast.unparse(node)} is not one number per row, so it cannot be used here. Join "
            "terms with ':' for an interaction."
        )

    def truth(self, node: ast.expr) -> Floats:
        """1, 0 or NaN for each row."""
        values = self.number(node)
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise BayesTransportError(
                f"{ast.unparse(node)} is not true or false. Compare it with something, as in "
                f"{ast.unparse(node)} > 0."
            )
        return values

    def labels(self, node: ast.expr) -> pd.Series:
        """A column as it is, or computed values."""
        node = unwrapped(node)
        if isinstance(node, ast.Name):
            return self.frame[node.id]
        values = pd.Series(self.number(node), index=self.frame.index, name=ast.unparse(node))
        return values.astype("boolean" if values.hasnans else bool) if is_logical(node) else values

    def transform(self, node: ast.Call) -> Floats:
        """A call to one of the transforms that learn from the trial."""
        name, x = str(called(node)), self.number(node.args[0])
        options = {str(keyword.arg): _constant(keyword.value) for keyword in node.keywords}
        # Numbered as met, since a target may spell the column's name in another case.
        key = self._keys.setdefault(node, f"{name} {len(self._keys) + 1}")
        if self.learning and key not in self.state:
            weights = np.ones(len(x)) if self.weights is None else self.weights
            self.state[key] = transforms.learn(name, x, weights, options)
        try:
            with np.errstate(all="ignore"):
                values = transforms.apply(name, x, self.state[key])
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise BayesTransportError(
                f"what was stored for {ast.unparse(node)} is damaged. Fit the model again."
            ) from error
        self._require_finite(node, values, [x])
        return values

    def _compute(self, node: ast.expr, operation: np.ufunc, operands: list[ast.expr]) -> Floats:
        inputs = [self.number(operand) for operand in operands]
        fixed_power = operation is np.power and not any(
            isinstance(part, ast.Name) for part in ast.walk(operands[1])
        )
        if fixed_power and (np.abs(inputs[1]) > MOST_POWER).any():
            raise BayesTransportError(f"a power may be at most {MOST_POWER}. Use a lower one.")
        with np.errstate(all="ignore"):
            values: Floats = operation(*inputs)
        values[self._require_finite(node, values, inputs)] = np.nan
        return values

    def _require_finite(self, node: ast.expr, values: Floats, inputs: list[Floats]) -> np.ndarray:
        """Refuse a result that is not finite unless an input is blank, and return those rows."""
        blank: np.ndarray = np.any([np.isnan(given) for given in inputs], axis=0)
        finite = np.isfinite(values) if values.ndim == 1 else np.isfinite(values).all(axis=1)
        if not (finite | blank).all():
            row = int(np.argmin(finite | blank))
            given = " and ".join(f"{column[row]:g}" for column in inputs)
            raise BayesTransportError(
                f"{ast.unparse(node)} has no finite value for {given}, in "
                f"{describe_row(self.frame.index, row)}. Correct the data or change the "
                "expression; log1p(x), for one, allows zeros."
            )
        return blank

    def _compare(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Floats:
        if isinstance(operator, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple) or not right.elts:
                raise BayesTransportError("'in' needs a list, as in region in ['north', 'east'].")
            found = self._among(left, [_constant(item) for item in right.elts])
            return found if isinstance(operator, ast.In) else 1 - found
        if isinstance(operator, ast.Eq | ast.NotEq):
            same = self._equal(left, right)
            return same if isinstance(operator, ast.Eq) else 1 - same
        if _is_text(left) or _is_text(right):
            raise BayesTransportError(
                "labels have no order. List the ones you mean, as in stage in ['III', 'IV']."
            )
        return _known(_OPERATIONS[type(operator)], self.number(left), self.number(right))

    def _equal(self, left: ast.expr, right: ast.expr) -> Floats:
        for subject, other in ((left, right), (right, left)):
            if isinstance(other, ast.Constant):
                return self._among(subject, [other.value])
        first, second = self.labels(left), self.labels(right)
        if first.dtype.kind in "biuf" or second.dtype.kind in "biuf":
            return _known(np.equal, self.number(left), self.number(right))
        levels = levels_of(first)
        codes = [encode(first, levels), encode(second, levels)]
        return _known(np.equal, *(np.where(code == BLANK, np.nan, code) for code in codes))

    def _among(self, node: ast.expr, wanted: list[object]) -> Floats:
        series = self.labels(node)
        declared = isinstance(series.dtype, pd.CategoricalDtype)
        is_numeric = series.dtype.kind in "iuf" or label_codes(series)
        if is_numeric and not any(isinstance(value, str) for value in wanted):
            values = self.number(node)
            exact = np.array(wanted, dtype=np.float64)
            return np.where(np.isnan(values), np.nan, np.isin(values, [exact, _single(exact)]))
        levels = tuple(series.cat.categories) if declared else levels_of(series)
        levels = (False, True) if series.dtype.kind == "b" else levels
        positions = [match_label(value, levels) for value in wanted]
        for value, position in zip(wanted, positions, strict=True):
            if position < 0 and self.check_labels:
                raise BayesTransportError(
                    f"{value!r} is not a value of {ast.unparse(node)}. {suggestion(value, levels)}"
                )
        codes = encode(series, levels)
        return np.where(codes == BLANK, np.nan, np.isin(codes, [p for p in positions if p >= 0]))


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _constant(node: ast.expr) -> object:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items) if not any(
            isinstance(item, ast.List | ast.Tuple) for item in items
        ):
            return [_constant(item) for item in items]
    raise BayesTransportError(f"{ast.unparse(node)} must be a plain number or a quoted label.")


def _known(comparison: np.ufunc, left: Floats, right: Floats) -> Floats:
    tied = (left == _single(right)) | (right == _single(left))
    result = comparison(np.where(tied, right, left), right)
    return np.where(np.isnan(left) | np.isnan(right), np.nan, result)


def _single(values: Floats) -> Floats:
    """Fractions as Stata and some Parquet files store them, where 0.1 is a little over 0.1."""
    with np.errstate(over="ignore"):
        return np.where(values == np.rint(values), values, values.astype(np.float32))


def _all(parts: list[Floats]) -> Floats:
    return reduce(lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b), parts)


def _any(parts: list[Floats]) -> Floats:
    return 1 - _all([1 - part for part in parts])
