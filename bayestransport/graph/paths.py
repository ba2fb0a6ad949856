"""Open paths, shortest first, at a cost that does not depend on how many exist."""

import heapq
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Self

from bayestransport.graph.mixed import MixedGraph, Step


class OpenPath(tuple[str, ...]):
    """The nodes along a path. It prints with its arrows, as `S -> C <- U -> Y`.

    Attributes
    ----------
    arrows
        `"->"`, `"<-"` or `"<->"` for each step.

    Examples
    --------
    >>> import bayestransport as bt
    >>> diagram = bt.SelectionDiagram("S -> c <- u -> score; arm -> score", latent=["u"])
    >>> [path] = diagram.open_paths(["c"], treatment="arm", outcome="score")
    >>> path, path.arrows
    (S -> c <- u -> score, ('->', '<-', '->'))
    """

    arrows: tuple[str, ...]

    def __new__(cls, nodes: Iterable[str], arrows: Iterable[str] = ()) -> Self:
        path = super().__new__(cls, nodes)
        path.arrows = tuple(arrows)
        return path

    def __repr__(self) -> str:
        steps = (f" {arrow} {node}" for arrow, node in zip(self.arrows, self[1:], strict=True))
        return self[0] + "".join(steps)

    @property
    def colliders(self) -> tuple[str, ...]:
        """The nodes at which two arrowheads meet."""
        turns = zip(self[1:], self.arrows, self.arrows[1:], strict=False)
        return tuple(node for node, before, after in turns if before[-1] + after[0] == "><")


def open_paths(
    graph: MixedGraph, starts: Collection[str], end: str, given: Iterable[str]
) -> Iterator[OpenPath]:
    """Every open path from a start to the end that meets no other start, shortest first.

    This is Yen's scheme: each path found is branched at every node, by one search.
    """
    given = set(given)
    opened = graph.ancestors(given)
    queue: list[tuple[int, tuple[Step, ...], int, frozenset[Step]]] = []

    def branch(prefix: tuple[Step, ...], banned: frozenset[Step]) -> None:
        avoided = {*starts, *(node for _, node in prefix)}
        rest = _shortest(graph, prefix[-1], end, given, opened, avoided, banned)
        if rest:
            heapq.heappush(queue, (len(prefix) + len(rest), (*prefix, *rest), len(prefix), banned))

    for start in starts:
        branch((("", start),), frozenset())
    while queue:
        _, steps, fixed, banned = heapq.heappop(queue)
        yield OpenPath((node for _, node in steps), (arrow for arrow, _ in steps[1:]))
        branch(steps[:fixed], banned | {steps[fixed]})
        for cut in range(fixed + 1, len(steps)):
            branch(steps[:cut], frozenset({steps[cut]}))


def _shortest(
    graph: MixedGraph,
    start: Step,
    end: str,
    given: set[str],
    opened: set[str],
    avoided: set[str],
    banned: frozenset[Step],
) -> Sequence[Step]:
    # A shortest open walk never repeats a node, so it is a path.
    previous: dict[Step, Step] = {}
    queue = deque([start])
    while queue:
        here = queue.popleft()
        for step in graph.open_steps(here[1], here[0], given, opened):
            if step[1] in avoided or step in previous or (here == start and step in banned):
                continue
            previous[step] = here
            if step[1] == end:
                steps = [step]
                while previous[steps[-1]] != start:
                    steps.append(previous[steps[-1]])
                return steps[::-1]
            queue.append(step)
    return ()
