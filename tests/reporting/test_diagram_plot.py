from itertools import combinations, pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from matplotlib.path import Path

from bayestransport import BayesTransportError, SelectionDiagram, plot_diagram
from tests.graph.causal_models import ARTHRITIS, AY, random_diagram


def drawn(diagram, size=(6, 4), **options):
    ax = plot_diagram(diagram, ax=Figure(figsize=size).add_subplot(), **options)
    boxes = {patch.get_label()[1:]: patch for patch in ax.patches if patch.get_label()}
    return ax, boxes, {line.get_label()[1:]: line for line in ax.lines if ">" in line.get_label()}


def orange(lines):
    return {name for name, line in lines.items() if same_color(line.get_color(), "#D55E00")}


@pytest.mark.parametrize("seed", range(12))
def test_edges_never_run_through_nodes(seed):
    diagram = random_diagram(np.random.default_rng(seed), size=11, arrows=0.25, hidden=0.12)
    _, boxes, lines = drawn(diagram)
    assert set(boxes) == set(diagram.nodes)
    assert len(lines) == len(diagram.edges) + len(diagram.bidirected)
    extents = [box.get_bbox().padded(-0.01) for box in boxes.values()]
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    for line in lines.values():
        assert not any(Path(line.get_xydata()).intersects_bbox(e, filled=False) for e in extents)
    assert all(boxes[tail].get_x() < boxes[head].get_x() for tail, head in diagram.edges)


def test_roles_and_the_open_path_are_marked():
    text = "S -> D -> Y; S -> C <- U -> Y; A -> Y; U [latent]; W -> Y"
    _, boxes, lines = drawn(text, **AY, adjusted=["C", "D"])
    assert orange(lines) == {"S -> C", "U -> C", "U -> Y"}
    looks = {(boxes[node].get_facecolor(), boxes[node].get_linestyle()) for node in "SUCAW"}
    assert len(looks) == 5
    assert not orange(drawn(text, **AY, adjusted=["D"])[2])


def test_back_doors_are_marked_for_an_observational_source():
    text = "S -> A -> Y; A <- C -> Y"
    assert not orange(drawn(text, **AY)[2])
    assert orange(drawn(text, **AY, observational=True)[2]) == {"C -> A", "C -> Y"}


@pytest.mark.parametrize("size", [(4, 3), (12, 8)])
def test_names_stay_text_and_fit_their_boxes(size):
    ax, boxes, _ = drawn(ARTHRITIS + r'S -> "$\nosuch{$" -> Y', size)
    ax.figure.draw_without_rendering()
    labels = {text.get_text(): text for text in ax.texts}
    for name, box in boxes.items():
        assert labels[name].get_window_extent().width < box.get_window_extent().width


def test_a_diagram_shows_itself_once_in_a_notebook():
    before = pyplot.get_fignums()
    picture = SelectionDiagram('S -> "<b>--$x$" -> Y')._repr_svg_()
    assert ElementTree.fromstring(picture).tag.endswith("svg")
    assert pyplot.get_fignums() == before


def test_bad_requests_leave_no_figure():
    before = pyplot.get_fignums()
    large = SelectionDiagram(pairwise(["S", *map(str, range(300))]))
    assert large._repr_svg_() is None
    with pytest.raises(BayesTransportError, match="301 nodes"):
        plot_diagram(large)
    with pytest.raises(BayesTransportError, match="Did you mean 'Age'"):
        plot_diagram(ARTHRITIS, adjusted=["age"])
    assert pyplot.get_fignums() == before
