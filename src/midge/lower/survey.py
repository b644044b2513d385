"""Walks a model's calls before any op is prepared: counts its ops, and names all unsupported ones at once."""

from collections.abc import Collection
from functools import cache

from midge import limits
from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.graph import Graph
from midge.steps import Finding, Origin

CALL_OPTIONS = [
    f"{role}_subgraph_index" for role in ("then", "else", "cond", "body", "init", "decomposition")
]
_MOST_KINDS_SHOWN = 20

# Ops that stand for a part of the model that another compiler has turned into an accelerator's code.
_COMPILERS = {
    "ethos-u": "Vela, for an Arm Ethos-U NPU",
    "edgetpu-custom-op": "edgetpu_compiler, for a Coral Edge TPU",
    "NeutronGraph": "neutron-converter, for an NXP Neutron NPU",
}


def reached_from(graph: Graph, main: int) -> set[int]:
    reached, pending = {main}, [main]
    while pending:
        new = set(_callees(graph, pending.pop())) - reached
        reached |= new
        pending += new
    return reached


def count_ops(graph: Graph, main: int) -> int:
    """Counts a subgraph's ops again at each call, down to the limit of nesting. Recursion adds none."""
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
    called = (op.options.get(name, -1) for op in graph.subgraphs[number].ops for name in CALL_OPTIONS)
    return [callee for callee in called if 0 <= callee < len(graph.subgraphs)]


class Unsupported:
    def __init__(self, graph: Graph, supported: Collection[str]) -> None:
        self._graph, self._supported = graph, supported
        self._by_kind: dict[str, dict[Origin, str]] = {}

    def scan(self, main: int) -> list[Finding]:
        """Add the unknown ops that `main` can reach. The others matter only to TFLM, so they are returned."""
        reached, findings = reached_from(self._graph, main), {}
        for number, subgraph in enumerate(self._graph.subgraphs):
            for index, op in enumerate(subgraph.ops):
                if op.kind in self._supported:
                    continue
                origin = Origin(number, index, op.kind)
                if number in reached:
                    self.add(origin, _why_unknown(op.kind))
                elif op.kind not in findings:
                    cause = "is unknown, and TFLM loads every subgraph, even one that never runs"
                    findings[op.kind] = Finding(
                        origin, "refuses", cause, "Convert only the signature in use."
                    )
        return list(findings.values())

    def add(self, origin: Origin, cause: str) -> None:
        self._by_kind.setdefault(origin.kind, {})[origin] = cause

    def __bool__(self) -> bool:
        return bool(self._by_kind)

    def __str__(self) -> str:
        lines = []
        for causes in list(self._by_kind.values())[:_MOST_KINDS_SHOWN]:
            (origin, cause), *others = causes.items()
            lines.append(f"{origin} {cause}" + (f" ({len(others)} more of this op too.)" if others else ""))
        if len(self._by_kind) > len(lines):
            lines.append(f"And {len(self._by_kind) - len(lines)} more kinds of op.")
        return lines[0] if len(lines) == 1 else "\n  ".join(["midge cannot run this model:", *lines])


def _why_unknown(kind: str) -> str:
    name = kind.removeprefix(CUSTOM_PREFIX)
    if name == kind:
        return "is an op that neither TFLM nor midge has. Build that layer from the ops in docs/ops.md."
    if name in _COMPILERS:
        return (
            f"is code made by {_COMPILERS[name]}, and runs only there. Give the model from before that step."
        )
    if name.startswith("FlexTensorList"):
        return (
            "is a TensorFlow (Flex) op, which no microcontroller runs. A recurrent layer leaves it where the "
            "batch is open. Convert again with a batch size of 1, and without SELECT_TF_OPS."
        )
    if name.startswith("Flex"):
        return (
            "is a TensorFlow (Flex) op, which no microcontroller runs. "
            "Convert again without SELECT_TF_OPS, and replace the layer that the converter then names."
        )
    return (
        f"is a custom op that midge does not know. Define it with @midge.custom.op({name!r}), "
        "and pass it in `ops`."
    )
