import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bayestransport import BayesTransportError, SelectionDiagram

fuzz = settings(derandomize=True, database=None, deadline=None, max_examples=250)


@pytest.mark.parametrize(
    "text",
    [
        "S -> a -> y; S -> b -> y; a <-> b",
        "\ufeff# made up\r\ny<-a<-S->b->y // both\r\n\r\nb<->a;;",
        "S → {a, b} → y; a ↔ b",
        "S -> {a <-> b} -> y",
        '`S` -> {"a" "b"}\n{a b} -> y\na <-> b',
        "dag { S -> a S -> b {a b} -> y a <-> b }",
        'dag G\n{\nbb="0,0,1,1"\ny [outcome,pos="-1.2,0.3"]\nS -> {a b} -> y\na <-> b [pos="1,2"]}',
    ],
)
def test_spellings_of_one_diagram(text):
    edges = [("S", "a"), ("S", "b"), ("a", "y"), ("b", "y")]
    assert SelectionDiagram(text) == SelectionDiagram(edges, bidirected=[("a", "b")])


def test_names_with_spaces_accents_and_hyphens():
    diagram = SelectionDiagram("S -> {pression artérielle, BMI (kg/m2)} -> 12-month event")
    assert set(diagram.nodes) == {"S", "pression artérielle", "BMI (kg/m2)", "12-month event"}


def test_marks_replace_the_default_selection():
    diagram = SelectionDiagram("dag { site [selection] U [latent] site -> S -> y U -> y }")
    assert (diagram.selection, diagram.latent) == (("site",), ("U",))
    assert SelectionDiagram('dag { site [selection="1"] site -> y }').selection == ("site",)


def test_dagittys_marks_mean_what_they_do_in_dagitty():
    diagram = SelectionDiagram('dag{graph [bb="0,0,1,1"] x[e] y[o] z[u] w[l] S[s] S->z->y<-x w[a]}')
    assert (diagram.selection, diagram.latent) == (("S",), ("w", "z"))
    assert diagram.nodes == ("S", "w", "x", "y", "z")
    for mark in ("selected", "s"):
        with pytest.raises(BayesTransportError, match=r"'hosp' as .selected.*conditioned"):
            SelectionDiagram(f"dag {{ hosp [{mark}] S -> y hosp -> y }}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a ->", "expected a name, found the end of the line"),
        ("-> a", "expected a name, found '->'"),
        ("a -> -> b", "expected a name"),
        ("a -- b", "'-' is not part of an arrow"),
        ("a --> b", "'-' is not part of an arrow"),
        ("a <-- b", "'-' is not an arrow"),
        ("a - b", "'-' is not an arrow"),
        ("a => b", "'=' is not part of an arrow"),
        ("a > b", "'>' is not part of an arrow"),
        ("y ~ a + b", "'~' is not an arrow"),
        ("a, b -> y", "comma"),
        ('"a -> b', "quotation mark is never closed"),
        ("a -> {b", "{ is never closed"),
        ("a -> {}", "empty group"),
        ("U [latnet]", "Did you mean 'latent'"),
        ("U -> y [latent]", "its own statement"),
        ("x -> y S -> b", "runs two nodes together"),
        ("S->age->out arm->out", "could be one node"),
        ("x -> item#1 -> y", "a comment would cut 'item' short"),
        ("{" * 500, "nested"),
    ],
)
def test_errors_give_the_line_and_the_cause(line, cause):
    with pytest.raises(BayesTransportError, match=f"line 3 .*{re.escape(cause)}"):
        SelectionDiagram(f"S -> x\n# note\n{line}\nx -> y")


@pytest.mark.parametrize("text", ["pdag { S -> a }", "dag { S -> a -- b }", "dag { S -> a } b"])
def test_bad_dagitty_text(text):
    with pytest.raises(BayesTransportError, match="line 1"):
        SelectionDiagram(text)


PIECES = ["S", "a", "b c", "é", "->", "<-", "<->", "dag", "latent", *'-;,{}[]="`#\\\n\r ']


@fuzz
@example("S -> a", "", "")
@example("dag {", "a -> b", "}")
@given(
    st.sampled_from(["", "S -> a", "dag {"]),
    st.one_of(st.text(max_size=20), st.lists(st.sampled_from(PIECES), max_size=12).map("".join)),
    st.sampled_from(["", "}"]),
)
def test_any_text_is_read_or_refused(start, middle, end):
    try:
        diagram = SelectionDiagram(start + middle + end, selection=())
    except BayesTransportError:
        assert start + middle + end not in ("S -> a", "dag {a -> b}")
        return
    assert SelectionDiagram(diagram.to_dagitty(), selection=()) == diagram


@fuzz
@given(
    st.lists(st.text(min_size=1, max_size=6).filter(str.strip), min_size=3, max_size=3, unique=True)
)
def test_any_names_survive_dagitty_text(names):
    a, b, c = names
    diagram = SelectionDiagram([(a, b), (b, c)], selection=[a], latent=[b], bidirected=[(b, c)])
    assert SelectionDiagram(diagram.to_dagitty()) == diagram
