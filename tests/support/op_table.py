"""`python -m tests.support.op_table` writes docs/ops.md from the ops' definitions and their tests' cases."""

import importlib
from collections import defaultdict
from unittest import mock

from midge.dtypes import TENSOR_TYPES
from midge.formats.tflite import read_bytes
from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.ops import OPS, resolver_method
from tests.support import needs, oracles

PAGE = needs.ROOT / "docs" / "ops.md"
JUDGES = ("TFLM", "LiteRT", "Other")  # the best first
_CONVERTERS = ("ARG_MAX", "ARG_MIN", "CAST", "QUANTIZE", "SHAPE")

_INTRODUCTION = """\
# Ops

midge runs these {count} ops in the reference engine, the native engine and exported C. Each type stands
under the judge that its tests compare it with:

| Judge | Meaning |
|---|---|
| TFLM | The pinned wheel. Integers are equal, and floats are within the [tolerance](exactness.md). |
| LiteRT | Its reference kernels, where TFLM refuses or is wrong. [`midge check`](check.md) says where. |
| Other | The mathematics, or TFLM on an equivalent model, where neither runtime will do. |

`a → b` takes type a and gives type b. `a with b` has activations of type a and weights of type b.

`python -m tests.support.op_table` writes this page from the ops' definitions and their test cases.
The resolver's method registers the op with TFLM, and an op without one is not in TFLM.

| Op | Resolver | TFLM | LiteRT | Other |
|---|---|---|---|---|
"""


def cases():
    for path in sorted((needs.ROOT / "tests" / "ops").glob("*/test_*.py")):
        yield from getattr(importlib.import_module(f"tests.ops.{path.parent.name}.{path.stem}"), "CASES", ())


def tested_types():
    """For each op, the best judge of each pair of an input type, if that differs, and an output type."""
    judges = defaultdict(dict)
    for case in cases():
        model = case.model()
        judge = _judge_of(case, model)
        for subgraph in read_bytes(model).subgraphs:
            for op in subgraph.ops:
                for types in _types_of(op):
                    judges[op.kind][types] = min(judge, judges[op.kind].get(types, judge), key=JUDGES.index)
    return judges


def page(judges):
    rows = []
    for kind in sorted(OPS, key=lambda kind: (kind.startswith(CUSTOM_PREFIX), kind)):
        cells = (_cell([types for types, by in judges[kind].items() if by == judge]) for judge in JUDGES)
        name = f"{kind.removeprefix(CUSTOM_PREFIX)} (custom)" if kind.startswith(CUSTOM_PREFIX) else kind
        rows.append(f"| {name} | {resolver_method(kind) or ''} | {' | '.join(cells)} |\n")
    return _INTRODUCTION.format(count=len(rows)) + "".join(rows)


class _AskedError(RuntimeError):
    """To a judge that expects TFLM to refuse, this is that refusal."""


def _judge_of(case, model):
    """By the runtime that it asks for, since a case may wrap its judge."""

    def ask_tflm(given):
        raise _AskedError("TFLM" if given == model else "Other")

    with (
        mock.patch.object(oracles, "tflm_interpreter", ask_tflm),
        mock.patch.object(oracles, "litert_module", side_effect=_AskedError("LiteRT")),
    ):
        try:
            case.judge(model, [] if case.judge in (oracles.tflm, oracles.litert) else case.runs(model))
        except _AskedError as asked:
            return str(asked)
    return "Other"


def _types_of(op):
    if op.kind == "CUSTOM:TFLM_DECODE":
        return [("", tensor.dtype.name) for tensor in op.outputs]
    inputs = [tensor for tensor in op.inputs if tensor and tensor.dtype.name != "resource"]
    if op.kind == "EMBEDDING_LOOKUP":
        del inputs[0]  # the indices
    if not op.outputs and not inputs:
        return [("", "yes")]
    result = (op.outputs or inputs)[0].dtype.name
    if inputs and (op.kind in _CONVERTERS or all(x.dtype.name != result for x in inputs)):
        return [(inputs[0].dtype.name, result)]
    weights = {x.dtype.name for x in inputs if x.data is not None and x.rank > 1 and x.quantization} - {
        result
    }
    return [("", " with ".join([result, *sorted(weights)]))]


def _cell(pairs):
    """Input types that give the same output types share an arrow."""
    results, sources = defaultdict(list), defaultdict(list)
    for source, result in sorted(pairs, key=lambda pair: tuple(map(_order, pair))):
        results[source].append(result)
    for source, listed in results.items():
        sources[bool(source), ", ".join(listed)].append(source)
    return "; ".join(
        f"{', '.join(given)} → {listed}" if has_source else listed
        for (has_source, listed), given in sources.items()
    )


def _order(name):
    first = name.split(" ")[0]
    return ["", "float32", *TENSOR_TYPES, first].index(first), name


if __name__ == "__main__":
    PAGE.write_text(page(tested_types()), encoding="utf-8")
