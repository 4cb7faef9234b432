"""Cycles in a graph of who waits for whom."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node")


def strongly_connected(
    nodes: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> Iterator[list[Node]]:
    """Tarjan's components, each after all those that it reaches.

    It keeps its own stack, because a chain of rows can be longer than Python's.
    """
    low: dict[Node, int] = {}
    finished: set[Node] = set()
    unfinished: list[Node] = []

    def enter(node: Node) -> tuple[Node, int, Iterator[Node]]:
        low[node] = len(unfinished)
        unfinished.append(node)
        return node, low[node], iter(successors(node))

    for root in nodes:
        path = [] if root in low else [enter(root)]
        while path:
            node, place, remaining = path[-1]
            for successor in remaining:
                if successor not in low:
                    path.append(enter(successor))
                    break
                if successor not in finished:
                    low[node] = min(low[node], low[successor])
            else:
                path.pop()
                if low[node] == place:
                    component = unfinished[place:]
                    del unfinished[place:]
                    finished.update(component)
                    yield component
                else:
                    caller = path[-1][0]
                    low[caller] = min(low[caller], low[node])
