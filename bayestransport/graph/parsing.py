"""Arrow text and dagitty text, read into nodes and edges."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple, NoReturn

from bayestransport.core.errors import BayesTransportError, suggestion
from bayestransport.graph.mixed import Edge

MOST_EDGES = 1_000_000
_MOST_NESTING = 20
_TOKEN = re.compile(
    r"""(?P<skip>[^\S\r\n]+|\ufeff|(?:\#|//)[^\r\n]*)
    |(?P<newline>\r\n?|\n)
    |(?P<quoted>"(?:[^"\\]|\\.)*"|`[^`]*`)
    |(?P<arrow><->|->|<-|[→←↔])
    |(?P<mark>[;,{}\[\]=])
    |(?P<word>(?:(?!->|--|//)[^\s"`<>;,{}\[\]=\#→←↔\ufeff])+)
    |(?P<bad>.)""",
    re.VERBOSE | re.DOTALL,
)
_CUT_SHORT = re.compile(r"#|//| +#\d")
_ARROWS = {"→": "->", "←": "<-", "↔": "<->"}
_LATENT = ("latent", "l", "unobserved", "u")
_SELECTED = ("selected", "s")  # dagitty's mark for a variable that the sample is conditioned on
_MEANINGFUL = (*_LATENT, *_SELECTED, "selection")
_FLAGS = (*_MEANINGFUL, "exposure", "e", "outcome", "o", "adjusted", "a", "source", "target")
_QUOTE = "Put a name that really holds it in double quotes."
_USE = "Write ->, <- or <-> between names."


@dataclass
class Parts:
    """What was read from any form of diagram, before it is checked."""

    nodes: set[str] = field(default_factory=set)
    edges: set[Edge] = field(default_factory=set)
    bidirected: set[Edge] = field(default_factory=set)
    latent: set[str] = field(default_factory=set)
    selection: set[str] | None = None  # None where the source does not say
    conditioned: set[str] = field(default_factory=set)
    lines: dict[Edge, int] = field(default_factory=dict)

    def join(self, left: str, arrow: str, right: str) -> Edge:
        """Add an edge and its ends."""
        self.nodes.update((left, right))
        if arrow == "<->":
            edge = (min(left, right), max(left, right))
            self.bidirected.add(edge)
        else:
            edge = (left, right) if arrow == "->" else (right, left)
            self.edges.add(edge)
        return edge


class _Token(NamedTuple):
    kind: str
    text: str
    line: int
    start: int


def parse(text: str) -> Parts:
    """Read `S -> age -> y; arm -> y`, or the same inside dagitty's `dag { }`."""
    return _Parser(text).read()


def quoted(name: str) -> str:
    """A name as dagitty text must spell it."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", name) and name not in ("graph", "node", "edge"):
        return name
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        kind = match[0] if match.lastgroup == "mark" else str(match.lastgroup)
        if kind != "skip":
            yield _Token(kind, match[0], line, match.start())
        line += 1 if kind == "newline" else match[0].count("\n")
    yield _Token("end", "", line, len(text))


class _Parser:
    """One grammar for both forms. In dagitty text a space ends a name and a line ends nothing."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_tokens(text))
        unbroken = [token for token in self.tokens if token.kind != "newline"]
        head = [token.kind for token in unbroken[:3]]
        self.dagitty = head[:2] == ["word", "{"] or (
            unbroken[0].text == "dag" and head[1:] in (["word", "{"], ["quoted", "{"])
        )
        if self.dagitty and unbroken[0].text in ("dag", "pdag", "mag", "pag", "graph", "digraph"):
            self.tokens = unbroken
        else:
            self.dagitty = False
        self.position = 0
        self.parts = Parts()
        self.spaced: dict[str, _Token] = {}

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def take(self, *kinds: str) -> _Token | None:
        token = self.next
        if token.kind not in kinds:
            return None
        self.position += 1
        return token

    def fail(self, cause: str, token: _Token | None = None) -> NoReturn:
        token = token or self.next
        before = re.split(r"[\r\n]", self.text[max(0, token.start - 60) : token.start])[-1]
        after = re.split(r"[\r\n]", self.text[token.start : token.start + 60])[0]
        shown = (before + after).strip()
        raise BayesTransportError(f"The diagram, line {token.line} ({shown!r}): {cause}")

    def unexpected(self, wanted: str) -> NoReturn:
        token = self.next
        if token.kind == "bad" and token.text in '"`':
            self.fail("a quotation mark is never closed.")
        if token.kind in ("bad", "="):
            self.fail(f"{token.text!r} is not part of an arrow. {_USE} {_QUOTE}")
        if token.kind == ",":
            self.fail(f"a comma is ambiguous. End a statement with ; or group {{a, b}}. {_QUOTE}")
        found = {"end": "the end of the text", "newline": "the end of the line"}
        self.fail(f"expected {wanted}, found {found.get(token.kind, repr(token.text))}.")

    def read(self) -> Parts:
        if self.dagitty:
            if self.next.text != "dag":
                self.fail(f"a {self.next.text!r} is not a causal diagram. Use dag {{ ... }}.")
            while self.take("word", "quoted"):
                pass
            self.group(0)
            self.take(";")
            if self.next.kind != "end":
                self.unexpected("nothing after the closing }")
            return self.parts
        while not self.take("end"):
            if not self.take(";", "newline"):
                self.statement(0, spaces=True)
                if self.next.kind not in (";", "newline", "end"):
                    self.unexpected("an arrow, a ; or a new line")
        for name, token in self.spaced.items():
            first, rest = name.split(maxsplit=1)
            if {first, rest} <= self.parts.nodes:
                self.fail(
                    f"{name!r} runs two nodes together. Put a ; or an arrow between them, or "
                    "double quotes around a name of its own.",
                    token,
                )
        return self.parts

    def statement(self, depth: int, *, spaces: bool) -> list[str]:
        if self.dagitty and self.next.kind == "word" and self.tokens[self.position + 1].kind == "=":
            self.attribute()  # of the whole graph, such as its bounding box
            return []
        if self.dagitty and self.next.text == "graph":
            self.position += 1
            self.attributes([])
            return []
        left = self.operand(depth, spaces)
        names, lone = list(left), True
        while token := self.take("arrow"):
            right, lone = self.operand(depth, spaces), False
            if not left or not right:
                self.fail("an arrow meets an empty group. Name its nodes.", token)
            if len(self.parts.lines) + len(left) * len(right) > MOST_EDGES:
                self.fail(f"a diagram may have at most {MOST_EDGES:,} edges.", token)
            for a, b in product(left, right):
                edge = self.parts.join(a, _ARROWS.get(token.text, token.text), b)
                self.parts.lines.setdefault(edge, token.line)
            names += right
            left = right
        self.attributes(names if lone else None)
        return names

    def operand(self, depth: int, spaces: bool) -> list[str]:
        if self.next.kind == "{":
            return self.group(depth + 1)
        name = self.name(spaces)
        self.parts.nodes.add(name)
        return [name]

    def group(self, depth: int) -> list[str]:
        opening = self.next
        if depth > _MOST_NESTING:
            self.fail(f"braces may be nested at most {_MOST_NESTING} deep.")
        self.position += 1
        end = self.position
        while self.tokens[end].kind not in ("{", "}", ",", "end"):
            end += 1
        spaces = not self.dagitty and self.tokens[end].kind == ","
        names: list[str] = []
        while not self.take("}"):
            if self.next.kind == "end":
                self.fail("a { is never closed.", opening)
            if not self.take(",", ";", "newline"):
                names += self.statement(depth, spaces=spaces)
        return list(dict.fromkeys(names))

    def name(self, spaces: bool) -> str:
        if token := self.take("quoted"):
            inner = token.text[1:-1]
            if not inner.strip():
                self.fail("a name is blank.", token)
            return re.sub(r'\\(["\\])', r"\1", inner) if token.text[0] == '"' else inner
        first = last = self.take("word") or self.unexpected("a name")
        while spaces and (token := self.take("word")):
            last = token
        name = self.text[first.start : last.start + len(last.text)]
        if stray := re.search(
            r"(?:^|\s)([-~@\u2013\u2014])|([-\u2013\u2014])(?:\s|$)|([~⇒⟶])", name
        ):
            self.fail(f"{stray[0].strip()!r} is not an arrow. {_USE} {_QUOTE}", first)
        if _CUT_SHORT.match(self.text, first.start + len(name)):
            self.fail(
                f"a comment would cut {name!r} short. Put spaces around # or //. {_QUOTE}", first
            )
        if name[0] == name[-1] == "'":
            self.fail(f"{name} is in single quotes. Use double quotes or none.", first)
        if last is not first:
            follows = self.text.endswith(("->", "<-"), 0, first.start)
            if follows and self.text.startswith(("->", "<-"), first.start + len(name)):
                self.fail(
                    f"{name!r} could be one node, or the end of one chain and the start of the "
                    "next. Put a ; between two nodes, or spaces around the arrows of one.",
                    first,
                )
            self.spaced.setdefault(name, first)
        return name

    def attribute(self) -> _Token | None:
        """Read `key=value`, which is ignored, or a bare flag, which is returned."""
        key = self.take("word") or self.unexpected("an attribute or ]")
        if not self.take("="):
            return key
        value = self.take("word", "quoted") or self.unexpected("a value after =")
        if key.text not in _MEANINGFUL:
            return None
        if value.text != '"1"':  # which is how dagitty writes back a flag that it does not know
            self.fail(f"{key.text} takes no value. Write [{key.text}], or leave it out.", key)
        return key

    def attributes(self, names: list[str] | None) -> None:
        if not self.take("["):
            return
        while not self.take("]"):
            if self.take(",", ";") or not (flag := self.attribute()):
                continue
            if flag.text not in _FLAGS:
                self.fail(f"[{flag.text}] is not known. {suggestion(flag.text, _FLAGS)}", flag)
            if names is None:
                self.fail(f"[{flag.text}] follows an arrow. Give the node its own statement.", flag)
            if flag.text in _LATENT:
                self.parts.latent.update(names)
            if flag.text in _SELECTED:
                self.parts.conditioned.update(names)
            if flag.text == "selection":
                self.parts.selection = {*(self.parts.selection or ()), *names}
