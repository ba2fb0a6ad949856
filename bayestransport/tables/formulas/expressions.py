"""Formula terms and row conditions. Neither can run code."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayestransport.core.errors import BayesTransportError
from bayestransport.tables.columns import conform, describe_covariate, find_column, match_column
from bayestransport.tables.formulas.interpreter import Interpreter, called, unwrapped
from bayestransport.tables.formulas.syntax import QUOTED, parse_expression, require_text

MOST_TERMS = 1000

_NAME = re.compile(r"`[^`]*`|[\w.]+\s*\(?")
_POWER = re.compile(r"(\*\*|\^)\s*([1-9])(?![\w.])")


def parse_term(
    text: str, columns: Iterable[str], *, argument: str = "term"
) -> list[tuple[str, ...]]:
    """The terms in a formula, each as the factors that it multiplies.

    A factor is a real column name or a checked call, such as ``"bs(age, df=4)"``.

    Examples
    --------
    >>> from bayestransport.tables.formulas.expressions import parse_term
    >>> parse_term("Age * sex", ["age", "sex"])
    [('age',), ('sex',), ('age', 'sex')]
    """
    require_text(text, argument)
    columns = list(columns)
    column = match_column(columns, text)
    if column is not None:
        return [(column,)]
    if re.fullmatch(r"[\w. ]+", text):
        find_column(columns, text, argument=argument)
    pieces, skeleton = _split_factors(text, argument)
    factors = [_factor(piece, columns, argument) for piece in pieces]
    if skeleton.strip() == "{}":
        return [(factors[0],)]
    return _expand(text, skeleton, factors, argument)


def columns_in(factor: str, columns: Iterable[str]) -> tuple[str, ...]:
    """The columns that a factor or a condition reads, by their real names."""
    return parse_expression(factor, columns, argument="term").columns


def factor_column(factor: str, columns: Iterable[str]) -> str | None:
    """The column x, if a factor is C(x)."""
    node = unwrapped(parse_expression(factor, columns, argument="term").tree)
    if isinstance(node, ast.Call) and called(node) == "C":
        inner = unwrapped(node.args[0])
        return inner.id if isinstance(inner, ast.Name) else None
    return None


def evaluate(
    factor: str, frame: pd.DataFrame, state: dict[str, Any], weights: ArrayLike | None = None
) -> pd.Series | NDArray[np.float64]:
    """A factor's values: a Series for one column, or a matrix for a basis. Blanks stay NaN.

    Parameters
    ----------
    state
        This factor's memory. Pass an empty dict with the trial's rows: it is filled with JSON
        values, which fix knots, centres and scales for every later frame.
    weights
        How many people each row stands for, on that first call.
    """
    node = unwrapped(parse_expression(factor, frame.columns, argument="term").tree)
    counts = None if weights is None else np.asarray(weights, dtype=np.float64)
    first = not state
    interpreter = Interpreter(frame, state, counts, learning=first, check_labels=first)
    with _naming("term", factor):
        if isinstance(node, ast.Call) and called(node) in {"bs", "cr", "poly"}:
            return interpreter.transform(node)
        if isinstance(node, ast.Call) and called(node) == "C":
            values = _as_factor(interpreter.labels(node.args[0]))
        else:
            values = interpreter.labels(node)
    if not isinstance(node, ast.Name):
        state.setdefault("learned", True)
    return values.rename(factor)


def condition(
    text: str, frame: pd.DataFrame, *, argument: str, check_labels: bool = True
) -> NDArray[np.bool_]:
    """Which rows are known to meet a condition such as ``"age > 65 and region == 'north'"``.

    A row whose answer depends on a blank meets neither the condition nor its negation. A label
    that its column lacks is an error, unless `check_labels` is off, as it must be for a batch.
    """
    tree = parse_expression(text, frame.columns, argument=argument).tree
    with _naming(argument, text):
        met: NDArray[np.bool_] = Interpreter(frame, check_labels=check_labels).truth(tree) == 1
    return met


@contextmanager
def _naming(argument: str, text: str) -> Iterator[None]:
    try:
        yield
    except BayesTransportError as error:
        raise BayesTransportError(f"{argument}={text!r}: {error}") from error.__cause__


def _as_factor(series: pd.Series) -> pd.Series:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series
    if series.isna().all():
        return series.astype("category")
    covariate = describe_covariate(series, categorical=True)
    return conform(series.to_frame(), [covariate], argument="C()")[covariate.name]


def _split_factors(text: str, argument: str) -> tuple[list[str], str]:
    """The names and calls in a formula, and the formula with {} in place of each."""
    masked = re.sub(QUOTED, lambda match: "_" * len(match[0]), text)
    pieces, skeleton, position = [], "", 0
    while position < len(text):
        if power := _POWER.match(text, position):
            skeleton, position = f"{skeleton}**{power[2]}", power.end()
        elif name := _NAME.match(text, position):
            end = _closing(masked, name.end()) if name[0].endswith("(") else name.end()
            pieces.append(text[position:end].strip())
            skeleton, position = skeleton + "{}", end
        elif text[position] in "+*:()" or text[position].isspace():
            skeleton, position = skeleton + text[position].strip(), position + 1
        else:
            raise BayesTransportError(
                f"{argument}={text!r} cannot hold {text[position]!r} outside a function. Join "
                "terms with +, : or *, put arithmetic and comparisons inside I(...), and put "
                "backticks round a column name that has symbols."
            )
    return pieces, skeleton


def _closing(masked: str, start: int) -> int:
    depth = 1
    for position in range(start, len(masked)):
        depth += {"(": 1, ")": -1}.get(masked[position], 0)
        if not depth:
            return position + 1
    return len(masked)


def _factor(piece: str, columns: list[str], argument: str) -> str:
    if piece.startswith("`"):
        return find_column(columns, piece[1:-1], argument=argument)
    if "(" not in piece or match_column(columns, piece):
        return find_column(columns, piece, argument=argument)
    if not parse_expression(piece, columns, argument=argument).columns:
        raise BayesTransportError(f"{argument}={piece!r} uses no column. Name one, or drop it.")
    return piece


def _expand(text: str, skeleton: str, factors: list[str], argument: str) -> list[tuple[str, ...]]:
    """Let formulaic do the algebra on stand-in names, so that it never sees the user's text."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    # In a formula age**2 is age crossed with itself, which is just age: never what was meant.
    if re.search(r"(\{\}|\([^+*]*\))\*\*", skeleton):
        raise BayesTransportError(
            f"{argument}={text!r} has a power outside a function. Write a square as I(x**2)."
        )
    if re.search(r"[})0-9][{(]", skeleton) or skeleton.count("(") > 30:
        raise _unreadable(text, argument)
    if _most_terms(text, skeleton, argument) > MOST_TERMS:
        raise BayesTransportError(
            f"{argument}={text!r} could expand to more than {MOST_TERMS:,} terms. List the "
            "interactions that you need."
        )
    formula = skeleton.format(*(f"x{factors.index(factor)}" for factor in factors))
    try:
        terms = Formula(formula, _parser=DefaultFormulaParser(include_intercept=False))
    except FormulaicError as error:
        raise _unreadable(text, argument) from error
    return [tuple(factors[int(part.expr[1:])] for part in term.factors) for term in terms]


def _most_terms(text: str, skeleton: str, argument: str) -> float:
    """A bound on the work of expanding a formula, found without expanding it."""

    def size(node: ast.expr) -> float:
        match node:
            case ast.Name():
                return 1
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int() as power)):
                return float(min(size(left), MOST_TERMS + 1) ** power)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return size(left) + size(right)
            case ast.BinOp(left=left, op=ast.Mult() | ast.MatMult() as operator, right=right):
                a, b = size(left), size(right)
                return a * b + (a + b if isinstance(operator, ast.Mult) else 0)
        raise _unreadable(text, argument)

    try:
        return size(ast.parse(skeleton.replace("{}", "x").replace(":", "@"), mode="eval").body)
    except (SyntaxError, RecursionError) as error:
        raise _unreadable(text, argument) from error


def _unreadable(text: str, argument: str) -> BayesTransportError:
    return BayesTransportError(
        f"{argument}={text!r} cannot be read. Join terms with +, : or *, close every bracket, and "
        "put backticks round a column name that has spaces."
    )
