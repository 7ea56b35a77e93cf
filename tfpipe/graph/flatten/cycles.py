"""Finds the nodes that are computed from themselves."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from tfpipe.errors import Problems
from tfpipe.graph.graph import prerequisites
from tfpipe.graph.nodes import InvalidNode, Node, VariableNode

LONGEST_SHOWN = 12


def break_cycles(nodes: dict[str, Node], problems: Problems) -> None:
    """Reports each cycle once, and makes the node that closes it invalid."""
    # Not `depth_first`, which does not tell the path to a node that it meets again.
    done: set[str] = set()
    reported: set[str] = set()
    for root in list(nodes):
        path: dict[str, Iterator[str]] = {}
        if root not in done:
            path[root] = iter(prerequisites(nodes[root]))
        while path:
            current = next(reversed(path))
            following = next((name for name in path[current] if name not in done), None)
            if following is not None and following not in path:
                path[following] = iter(prerequisites(nodes[following]))
                continue
            if following is not None:
                if following not in reported:
                    cycle = [following, *reversed([*takewhile(following.__ne__, reversed(path))])]
                    reported.update(cycle)
                    _report([nodes[name] for name in cycle], problems)
                node = nodes[current]
                nodes[current] = InvalidNode(name=current, scope=node.scope, at=node.at)
            done.add(current)
            del path[current]


def _report(cycle: list[Node], problems: Problems) -> None:
    if not problems.is_first_at(cycle[0].at):
        return
    names = [node.name for node in cycle]
    if len(names) > LONGEST_SHOWN:
        names = [*names[: LONGEST_SHOWN - 2], "...", names[-1]]
    hint = (
        "Give one of these variables a value that does not come from the others."
        if any(isinstance(node, VariableNode) for node in cycle)
        else "Each reads the next. A value carried between steps is a Variable, set by `updates`."
    )
    problems.error(cycle[0].at, f"cycle: {' -> '.join([*names, names[0]])}", hint)
