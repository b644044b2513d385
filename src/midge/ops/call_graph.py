"""Which subgraphs a subgraph calls, known before any op is prepared."""

from functools import cache

from midge import limits
from midge.graph import Graph

_CALL_OPTIONS = [
    f"{role}_subgraph_index" for role in ("then", "else", "cond", "body", "init", "decomposition")
]


def reached_from(graph: Graph, main: int) -> set[int]:
    reached, pending = {main}, [main]
    while pending:
        new = set(_callees(graph, pending.pop())) - reached
        reached |= new
        pending += new
    return reached


def count_ops(graph: Graph, main: int) -> int:
    """With a subgraph counted at each call, down to the limit of nesting. A call within itself adds none."""
    callers: set[int] = set()

    @cache
    def count(number: int, depth: int) -> int:
        callers.add(number)
        callees = _callees(graph, number) if depth < limits.NESTING.value else []
        called = sum(count(callee, depth + 1) for callee in callees if callee not in callers)
        callers.remove(number)
        return len(graph.subgraphs[number].ops) + called

    return count(main, 0)


def _callees(graph: Graph, number: int) -> list[int]:
    called = (op.options.get(name, -1) for op in graph.subgraphs[number].ops for name in _CALL_OPTIONS)
    return [callee for callee in called if 0 <= callee < len(graph.subgraphs)]
