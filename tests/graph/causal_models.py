"""Exact random causal models on binary variables, and a reader of formula text."""

import json
import re
from itertools import combinations

import numpy as np

from bayestransport import SelectionDiagram

ARTHRITIS = """
S -> {Age, BaselineRisk, Comorbidities, ConcomitantMeds} -> InflammatoryActivity -> Y
ConcomitantMeds -> Y <- A
"""
AY = {"treatment": "A", "outcome": "Y"}


def answer_key(shared, name):
    for case in json.loads((shared / "graphs" / f"{name}.json").read_text()):
        parts = {key: case[key] for key in ("selection", "latent", "bidirected", "nodes")}
        query = {key: case[key] for key in ("treatment", "outcome")}
        yield case, SelectionDiagram(case["edges"], **parts), query


def random_diagram(rng, size=7, arrows=0.35, hidden=0.1, latent=0.15, selection=("S",)):
    names = [f"V{number}" for number in range(size - 2)]
    order = [*names, "Y"]
    order.insert(int(rng.integers(size // 3, size - 1)), "A")
    if order[-2] != "A" and rng.random() < 0.3:
        order.insert(-1, order.pop())
    edges = [pair for pair in combinations(order, 2) if rng.random() < arrows]
    for node in selection:
        edges += [(node, str(child)) for child in rng.choice(order, rng.integers(1, 3))]
    return SelectionDiagram(
        [*edges, ("A", "Y")],
        selection=selection,
        latent=[name for name in names if rng.random() < latent],
        bidirected=[pair for pair in combinations(order, 2) if rng.random() < hidden],
        nodes=order,
    )


def subsets(names):
    names = sorted(names)
    return [frozenset(z) for size in range(len(names) + 1) for z in combinations(names, size)]


def contract(tables, keep):
    """Multiply (names, array) tables and sum out all but `keep`."""
    axes = {name: axis for axis, name in enumerate({n for names, _ in tables for n in names})}
    keep = [name for name in keep if name in axes]
    operands = [part for names, array in tables for part in (array, [axes[n] for n in names])]
    return keep, np.einsum(*operands, [axes[name] for name in keep], optimize=("greedy", 2**22))


class CausalModel:
    """The target's mechanisms, and other ones wherever a source's selection nodes point."""

    def __init__(self, diagram, rng, domains=None):
        causes = {node: [] for node in diagram.nodes if node not in diagram.selection}
        for tail, head in diagram.edges:
            if tail in causes:
                causes[head].append(tail)
        for pair in diagram.bidirected:
            causes[pair] = []
            for node in pair:
                causes[node].append(pair)

        def mechanism(node):
            chance = 0.02 + 0.96 * rng.beta(0.6, 0.6, size=(2,) * len(causes[node]))
            return [node, *causes[node]], np.stack([1 - chance, chance])

        target = {node: mechanism(node) for node in causes}
        self.populations = {"P*": target}
        sources = {f"P_{number}": nodes for number, nodes in enumerate(domains or (), 1)}
        for name, nodes in (sources or {"P": diagram.selection}).items():
            differing = [head for tail, head in diagram.edges if tail in nodes]
            self.populations[name] = target | {node: mechanism(node) for node in differing}

    def probability(self, population, of, given=(), do=()):
        tables = self.populations[population] | {node: ([node], np.ones(2)) for node in do}
        names, joint = contract(list(tables.values()), [*of, *given, *do])
        return names, joint / joint.sum(axis=tuple(range(len(of))), keepdims=True)

    def error(self, table, treatment="A", outcome="Y"):
        """How far a table is from the outcome's distribution in the target under treatment."""
        names, truth = self.probability("P*", [outcome], do=[treatment])
        assert set(table[0]) <= set(names)
        return np.abs(contract([table, (names, np.ones((2, 2)))], names)[1] - truth).max()

    def evaluate(self, formula):
        """The value of a formula, read from the text that a user sees."""
        main, *rest = formula.split("\n  where ")
        parts = {}
        for line in rest:
            label, arguments, body = re.fullmatch(r"(q\d+)\((.*?)\) = (.*)", line).groups()
            parts[label] = arguments.split(", "), body
        return self._value(main, parts, {})

    def _value(self, text, parts, known):
        pattern = r"sum_\{.*?\}|[Pq][\w*]*\((?:do\(.*?\)|[^()])*\)|[\[\]/]"
        assert not re.sub(pattern, "", text).strip()
        return self._product(iter(re.findall(pattern, text)), parts, known)

    def _product(self, tokens, parts, known):
        tables, over, power = [], [], 1
        for token in tokens:
            if token == "]":
                break
            if token == "/":
                power = -1
            elif token.startswith("sum_"):
                assert not tables
                over = token[5:-1].split(", ")
            elif token == "[":
                names, array = self._product(tokens, parts, known)
                tables.append((names, array**power))
            elif token.startswith("q"):
                label, arguments = token[:-1].split("(")
                if label not in known:
                    known[label] = contract(
                        [self._value(parts[label][1], parts, known)], parts[label][0]
                    )[1]
                tables.append((arguments.split(", "), known[label]))
            else:
                tables.append(self._term(token))
        names = {name for table in tables for name in table[0]}
        assert names.issuperset(over)
        return contract(tables, sorted(names.difference(over)))

    def _term(self, token):
        found = re.fullmatch(r"(.*?)\(([^|]*)\|? ?(?:do\((.*?)\))?(.*)\)", token)
        of, do, given = (re.findall(r"[\w']+", found[group] or "") for group in (2, 3, 4))
        assert not (do and found[1] == "P*"), "the target ran no experiment"
        plain = ([name.rstrip("'") for name in names] for names in (of, given, do))
        return [*of, *given, *do], self.probability(found[1], *plain)[1]
