"""The lines that register a model's ops with TFLM's MicroMutableOpResolver."""

from midge.emit import c
from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.graph import Graph
from midge.ops import resolver_method


def resolver_lines(graph: Graph) -> tuple[str, ...]:
    """C++ that registers the ops of every subgraph, since TFLM looks them all up, run or not."""
    kinds = {op.kind for subgraph in graph.subgraphs for op in subgraph.ops}
    lines = sorted(map(_line, kinds))
    count = sum(line.startswith("resolver.") for line in lines)
    return (f"tflite::MicroMutableOpResolver<{max(count, 1)}> resolver;", *lines)


def _line(kind: str) -> str:
    if method := resolver_method(kind):
        return f"resolver.{method}();"
    if kind.startswith(CUSTOM_PREFIX):
        return f"resolver.AddCustom({c.string(kind.removeprefix(CUSTOM_PREFIX))}, &your_registration);"
    return c.comment(f"TFLM has no {kind}.")
