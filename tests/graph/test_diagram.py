import copy
import json
from itertools import combinations, islice, pairwise

import networkx as nx
import numpy as np
import pytest

from bayestransport import BayesTransportError, SelectionDiagram
from tests.graph.causal_models import ARTHRITIS, AY, answer_key, random_diagram, subsets

COLLIDER = SelectionDiagram("S -> D -> Y; S -> C <- U -> Y; A -> Y", latent=["U"])


def test_the_answer_key(shared):
    for case, diagram, query in answer_key(shared, "admissible"):
        found = diagram.admissible_sets(**query)
        assert sorted(map(sorted, found)) == sorted(map(sorted, case["minimal_sets"])), case["id"]
        assert all(diagram.is_admissible(z, **query) for z in found)


@pytest.mark.parametrize(
    ("arrows", "expected"),
    [
        ("S -> C -> Y", [{"C"}]),
        ("S -> Y", []),
        ("S -> D -> Y; S -> C <- U -> Y; U [latent]", [{"D"}]),
        ("S -> A", [set()]),
        ("S -> M -> Y; A -> M", []),
    ],
)
def test_small_diagrams(arrows, expected):
    found = SelectionDiagram(f"A -> Y; {arrows}").admissible_sets(**AY)
    assert found == expected
    assert (bool(found), len(found), list(found)) == (bool(expected), len(expected), expected)
    assert found != [*expected, {"other"}]


def test_a_collider_breaks_an_admissible_set():
    assert COLLIDER.is_admissible("D", **AY)
    assert not COLLIDER.is_admissible(["C", "D"], **AY)
    assert not COLLIDER.is_admissible(["U", "D"], **AY)
    (path,) = COLLIDER.open_paths(["C", "D"], **AY)
    assert (str(path), path, path.colliders) == ("S -> C <- U -> Y", tuple("SCUY"), ("C",))
    assert str(copy.deepcopy(path)) == str(path)


def test_arthritis():
    assert SelectionDiagram(ARTHRITIS).admissible_sets(**AY) == [
        {"InflammatoryActivity", "ConcomitantMeds"},
        {"Age", "BaselineRisk", "Comorbidities", "ConcomitantMeds"},
    ]


def expanded(diagram):
    """The randomized diagram in networkx, with a node for each hidden cause."""
    graph = diagram.to_networkx()
    graph.add_edges_from((pair, node) for pair in diagram.bidirected for node in pair)
    graph.remove_edges_from(list(graph.in_edges("A")))
    return graph


@pytest.mark.parametrize("seed", range(60))
def test_sets_agree_with_brute_force(seed):
    diagram = random_diagram(np.random.default_rng(seed), size=9, selection=("S", "T"))
    graph = expanded(diagram)
    banned = {"A", "Y", "S", "T", *diagram.latent, *nx.descendants(graph, "A")}
    candidates = subsets(set(diagram.nodes) - banned)
    good = [z for z in candidates if nx.is_d_separator(graph, {"S", "T"}, {"Y"}, {"A", *z})]
    assert [z for z in candidates if diagram.is_admissible(z, **AY)] == good
    minimal = [z for z in good if not any(other < z for other in good)]
    assert sorted(map(sorted, diagram.admissible_sets(**AY))) == sorted(map(sorted, minimal))


@pytest.mark.parametrize("seed", range(60))
def test_paths_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    diagram = random_diagram(rng, arrows=0.5)
    z = {node for node in diagram.nodes if node.startswith("V") and rng.random() < 0.35}
    graph = expanded(diagram)
    graph.remove_node("A")
    expected = []
    for path in nx.all_simple_paths(graph.to_undirected(), "S", "Y"):
        for (before, node), (_, after) in pairwise(pairwise(path)):
            collider = graph.has_edge(before, node) and graph.has_edge(after, node)
            if z.isdisjoint({node, *nx.descendants(graph, node)}) if collider else node in z:
                break
        else:
            expected.append(tuple(node for node in path if isinstance(node, str)))
    found = diagram.open_paths(z, **AY, limit=10_000)
    assert sorted(found) == sorted(expected)
    assert found == sorted(found, key=len)


def test_astronomically_many_sets_are_listed_lazily():
    chains = "; ".join(f"S -> a{number} -> b{number} -> Y" for number in range(80))
    diagram = SelectionDiagram(f"A -> Y; {chains}")
    found = diagram.admissible_sets(**AY)
    assert found
    assert found != []
    assert repr(found).endswith("...]")
    assert len(set(islice(found, 50))) == 50
    assert diagram.admissible_sets(**AY, limit=7) == found[:7]


def test_an_interrupted_listing_is_not_taken_as_complete(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    found = SelectionDiagram(ARTHRITIS).admissible_sets(**AY)
    assert found
    with monkeypatch.context() as patch:
        patch.setattr("bayestransport.graph.separators._flood", interrupt)
        with pytest.raises(KeyboardInterrupt):
            len(found)
    assert len(set(found)) == len(found) == 2


def test_too_many_sets_to_count(monkeypatch):
    monkeypatch.setattr("bayestransport.graph.separators.MOST_SETS", 1)
    with pytest.raises(BayesTransportError, match="limit="):
        len(SelectionDiagram(ARTHRITIS).admissible_sets(**AY))


def test_paths_are_bounded_on_a_complete_graph():
    diagram = SelectionDiagram([*combinations(["S", *map(str, range(60)), "Y"], 2), ("A", "Y")])
    assert len(set(diagram.open_paths([], **AY))) == 20


def test_every_form_gives_an_equal_diagram():
    diagram = SelectionDiagram(
        'T -> âge moyen -> Y; A -> Y; S <-> "a;b"; U -> Y', selection="T", latent="U", nodes=["far"]
    )
    for form in (diagram, diagram.to_dagitty(), diagram.to_networkx()):
        assert SelectionDiagram(form) == diagram
        assert hash(SelectionDiagram(form)) == hash(diagram)
    assert SelectionDiagram.from_dict(json.loads(json.dumps(diagram.to_dict()))) == diagram
    assert SelectionDiagram(nx.DiGraph(COLLIDER.edges), latent="U") == COLLIDER
    assert SelectionDiagram(COLLIDER.edges) != COLLIDER


def test_that_nothing_differs_must_be_said():
    with pytest.raises(BayesTransportError, match="no selection node 'S'"):
        SelectionDiagram("site -> C -> Y; A -> Y")
    assert SelectionDiagram("A -> Y", selection=()).admissible_sets(**AY) == [set()]


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ("S -> a -> b -> c -> a", {}, "cycle: a -> b -> c -> a|b -> c -> a -> b|c -> a -> b -> c"),
        ("S -> a\na -> a", {}, r"cycle: a -> a \(line 2\)"),
        ("S -> a\nb -> S", {}, r"b -> S \(line 2\) is an arrow into a selection node"),
        ("S <-> a", {}, "into a selection node"),
        ("S -> a; S2 -> b", {}, "'S2' beside 'S'"),
        ("S -> age", {"latent": ["aeg"]}, "Did you mean 'age'"),
        ("S -> a", {"selection": ["T"]}, "selection names 'T'"),
        ("S -> a", {"latent": ["S"]}, "both latent and a selection node"),
        ("S -> a", {"bidirected": ("ab", "cd")}, "not a pair"),
        ([("S", 1)], {}, "not a name"),
        ([{"S", "a"}], {}, "not a pair"),
        (None, {}, "cannot be read"),
        (nx.Graph([("S", "a")]), {}, "undirected"),
    ],
)
def test_bad_diagrams(edges, options, message):
    with pytest.raises(BayesTransportError, match=message):
        SelectionDiagram(edges, **options)


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        (["d"], AY, "Did you mean 'D'"),
        (["Y"], AY, "only covariates"),
        ([], {"treatment": "A", "outcome": "A"}, "both 'A'"),
        ([], {"treatment": "arm", "outcome": "Y"}, "treatment names 'arm'"),
        ([], {"treatment": "A", "outcome": "U"}, "latent"),
        ([], AY | {"limit": 0}, "limit=0"),
    ],
)
def test_bad_questions(z, options, message):
    with pytest.raises(BayesTransportError, match=message):
        COLLIDER.open_paths(z, **options)
