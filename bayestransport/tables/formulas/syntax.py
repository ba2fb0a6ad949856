"""Parsing an expression, and refusing everything but the listed functions and operators."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

from bayestransport.core.errors import BayesTransportError, suggestion
from bayestransport.tables.columns import find_column, match_column

MOST_CHARACTERS = 2000
MOST_DEPTH = 60
QUOTED = r"""`[^`]*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""

# Each function's parameters after the first.
FUNCTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("I", "C", "center", "scale"), ()),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "exp", "sqrt", "abs"), ()),
    "minimum": ("other",),
    "maximum": ("other",),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound"),
    "poly": ("degree",),
}
_OPERATORS = (
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.UAdd, ast.USub, ast.Not, ast.Invert, ast.And, ast.Or),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
_STRUCTURE = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.List, ast.Tuple, ast.Load)
# As in R: & and | bind less tightly than comparisons, and ^ is a power.
_SPELLINGS = {"&": " and ", "|": " or ", "^": "**", "\n": " "}


@dataclass(frozen=True)
class Expression:
    """A checked syntax tree in which every name is a real column or a listed function."""

    tree: ast.expr
    columns: tuple[str, ...]


def parse_expression(text: str, columns: Iterable[str], *, argument: str) -> Expression:
    """Parse and check an expression. Nothing in it is ever handed to `eval`."""
    require_text(text, argument)
    columns = list(columns)
    whole = match_column(columns, text)
    if whole is not None:
        return Expression(ast.Name(whole), (whole,))
    checker = _Checker(text, columns, argument)
    source = re.sub(rf"{QUOTED}|[&|^\n]", checker.respell, text.strip())
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise BayesTransportError(
            f"{argument}={text!r} cannot be read. Check its brackets and quotes, compare with ==, "
            "and put backticks round a column name that has spaces or symbols."
        ) from error
    tree = checker.visit(tree)
    return Expression(tree, tuple(dict.fromkeys(checker.used)))


def require_text(text: object, argument: str) -> None:
    """Refuse anything but a string of reasonable length."""
    if not isinstance(text, str) or not text.strip():
        raise BayesTransportError(
            f"{argument} must be a column name or an expression as text, not {text!r:.60}."
        )
    if len(text) > MOST_CHARACTERS:
        raise BayesTransportError(
            f"{argument} has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Compute it as a column of the table instead."
        )


class _Checker(ast.NodeTransformer):
    def __init__(self, text: str, columns: list[str], argument: str) -> None:
        self.text = text
        self.columns = columns
        self.argument = argument
        self.quoted: dict[str, str] = {}
        self.used: list[str] = []
        self.depth = 0

    def respell(self, match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            return _SPELLINGS.get(match[0], match[0])
        name = f"_backticked_{len(self.quoted)}_"
        self.quoted[name] = match[0][1:-1]
        return name

    def refusal(self, reason: str) -> BayesTransportError:
        return BayesTransportError(f"{self.argument}={self.text!r} is not allowed: {reason}")

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, (*_OPERATORS, *_STRUCTURE)):
            raise self.refusal(
                "an expression may hold only columns, numbers, quoted labels, arithmetic, "
                f"comparisons and the functions {', '.join(FUNCTIONS)}. Compute anything else as "
                "a column of the table."
            )
        return super().generic_visit(node)

    def visit(self, node: ast.AST) -> ast.expr:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise self.refusal("it is nested too deeply. Compute it as a column of the table.")
        checked: ast.expr = super().visit(node)
        self.depth -= 1
        return checked

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        value = node.value
        if isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 1e300):
            return node
        raise self.refusal("a constant must be a finite number or a quoted label.")

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self.column(self.quoted.get(node.id, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        # Columns from R often have dots in their names. No attribute is ever looked up.
        name = ast.unparse(node)
        return self.column(name) if match_column(self.columns, name) else self.generic_visit(node)

    def column(self, name: str) -> ast.AST:
        if name.lower() in {"true", "false"} and not match_column(self.columns, name):
            return ast.Constant(name.lower() == "true")
        try:
            self.used.append(find_column(self.columns, name, argument="name"))
        except BayesTransportError as error:
            raise BayesTransportError(
                f"{self.argument}={self.text!r}: {str(error).removeprefix('name=')}"
            ) from None
        return ast.Name(self.used[-1])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func))
        if name not in FUNCTIONS:
            raise self.refusal(
                f"{name!r} is not one of the listed functions. {suggestion(name, FUNCTIONS)}"
            )
        parameters = FUNCTIONS[name]
        given = [*zip(parameters, node.args[1:], strict=False)]
        given += [(keyword.arg or "**", keyword.value) for keyword in node.keywords]
        options = dict(given)
        if (
            not 1 <= len(node.args) <= 1 + len(parameters)
            or len(options) < len(given)
            or not options.keys() <= set(parameters)
            or ("other" in parameters and not options)
        ):
            raise self.refusal(f"write it as {name}({', '.join(('x', *parameters))}).")
        first = self.visit(node.args[0])
        keywords = [ast.keyword(key, self.visit(value)) for key, value in options.items()]
        return ast.Call(ast.Name(name), [first], keywords)
