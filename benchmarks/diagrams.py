"""Time admissible sets against dagitty, and `identify` alone.

    python benchmarks/diagrams.py [--rscript PATH]

Needs R with dagitty (conda-forge's r-dagitty). Both sides report the best of three runs on a
diagram already read, and every set from dagitty is checked to be minimal and admissible here.
"""

import argparse
import random
import shutil
import subprocess
import tempfile
import timeit
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import median

from bayestransport import SelectionDiagram

QUERY = {"treatment": "A", "outcome": "Y"}
SETS = 100
RUNS = 3


def sparse_diagram(seed: int, window: int, size: int = 1000) -> SelectionDiagram:
    """Each node has two parents among the `window` nodes before it."""
    rng = random.Random(seed)
    names = [f"V{number}" for number in range(size - 3)]
    edges = [("A", "Y")]
    for position, name in enumerate(names):
        earlier = names[max(0, position - window) : position]
        edges += [(parent, name) for parent in rng.sample(earlier, min(2, position))]
    edges += [("S", name) for name in rng.sample(names[:100], 5)]
    edges += [(name, "Y") for name in rng.sample(names[-100:], 5)]
    return SelectionDiagram(edges)


def confounded_diagram(seed: int, size: int = 40) -> SelectionDiagram:
    rng = random.Random(seed)
    names = [*(f"V{number}" for number in range(size - 3)), "Y"]
    names.insert(size // 2, "A")
    edges = [pair for pair in combinations(names, 2) if rng.random() < 0.12]
    edges += [("A", "Y"), *(("S", name) for name in rng.sample(names, 4))]
    hidden = [pair for pair in combinations(names, 2) if rng.random() < 0.03]
    return SelectionDiagram(edges, bidirected=hidden, nodes=names)


def best(job) -> float:
    return min(timeit.repeat(job, number=1, repeat=RUNS))


def first_sets(diagram: SelectionDiagram) -> list[frozenset[str]]:
    return list(diagram.admissible_sets(**QUERY, limit=SETS))


def dagitty(rscript: str, diagram: SelectionDiagram) -> float:
    recast = SelectionDiagram(
        [edge for edge in diagram.edges if edge[0] not in ("S", "A")],
        bidirected=[edge for edge in diagram.edges if edge[0] == "S"],
        selection=(),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "diagram.txt")
        path.write_text(recast.to_dagitty() + "\n", encoding="utf-8")
        command = [rscript, Path(__file__).with_suffix(".R"), path, str(SETS), str(RUNS)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    seconds, *lines = output.splitlines()
    sets = [set(line.split()) for line in lines]
    if len(sets) != len(first_sets(diagram)):
        raise SystemExit("The two tools found different numbers of sets.")
    graph = diagram.randomized(**QUERY)
    for z in sets:
        from_outcome, from_selection = graph.connected(["Y"], z), graph.connected(["S"], z)
        if "S" in from_outcome or not z <= from_outcome & from_selection:
            raise SystemExit(f"dagitty's {sorted(z)} is not a minimal admissible set.")
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rscript", default="Rscript", help="default: the one on PATH")
    rscript = shutil.which(parser.parse_args().rscript)
    if rscript is None:
        parser.error("Rscript was not found. Install r-dagitty, or pass --rscript.")
    print(f"First {SETS} minimal admissible sets of 1,000 nodes, in seconds")
    print("window  sets  bayestransport  dagitty  ratio")
    for seed, window in enumerate([10, 50, 1000]):
        diagram = sparse_diagram(seed, window)
        ours, theirs = best(partial(first_sets, diagram)), dagitty(rscript, diagram)
        found = len(first_sets(diagram))
        print(f"{window:6} {found:5} {ours:15.3f} {theirs:8.3f} {theirs / ours:6.1f}", flush=True)
    times = [best(partial(confounded_diagram(seed).identify, **QUERY)) for seed in range(100)]
    print(f"identify, 100 diagrams of 40 nodes: median {median(times):.4f}, worst {max(times):.4f}")


if __name__ == "__main__":
    main()
