"""The page's row for each layer, and the lanes in which the graph's edges run beside the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from midge.compiler import Compiled
from midge.graph import Op, Tensor
from midge.ops import count_macs
from midge.steps import Origin

FAMILIES = {
    "convolution": "CONV_2D TRANSPOSE_CONV",
    "depthwise": "DEPTHWISE_CONV_2D",
    "dense": "FULLY_CONNECTED BATCH_MATMUL SVDF UNIDIRECTIONAL_SEQUENCE_LSTM",
    "arithmetic": "ADD ADD_N SUB MUL DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM",
    "pooling": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D MEAN SUM REDUCE_MAX REDUCE_MIN",
    "layout": "RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE CONCATENATION PACK UNPACK SPLIT SPLIT_V SLICE "
    "STRIDED_SLICE PAD PADV2 MIRROR_PAD GATHER SHAPE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE",
}
_FAMILY_OF = {kind: family for family, kinds in FAMILIES.items() for kind in kinds.split()}


@dataclass
class Row:
    title: str
    family: str  # one of FAMILIES, "other" or "port"
    tensor: Tensor | None  # the largest that it gives
    sources: list[int] = field(default_factory=list)  # the rows that it reads
    index: int | None = None  # of an op
    detail: str = ""
    constant_bytes: int = 0
    macs: int | None = None
    instructions: int | None = None
    live_bytes: int | None = None


def layer_rows(compiled: Compiled, instructions: Sequence[int] | None) -> list[Row]:
    program = compiled.program
    main, name_of = program.main, program.graph.public_name
    rows = [Row("input", "port", tensor, detail=name_of(tensor)) for tensor in main.inputs]
    writers = {tensor: row for row, tensor in enumerate(main.inputs)}
    for index, op in enumerate(main.ops):
        # A variable's handle is no flow of data, and would take a lane for the whole model.
        read = (writers[t] for t in op.inputs if t in writers and t in program.tensors)
        writers |= dict.fromkeys(op.outputs, len(rows))
        rows.append(
            Row(
                op.kind,
                _FAMILY_OF.get(op.kind, "other"),
                max((t for t in op.outputs if t in program.tensors), key=lambda t: t.nbytes, default=None),
                list(dict.fromkeys(read)),
                index,
                _detail(op),
                sum(tensor.nbytes for tensor in op.inputs if tensor and tensor.data is not None),
                count_macs(op),
                instructions[index] if instructions else None,
                compiled.layout.live_bytes.get(Origin(program.main_index, index, op.kind)),
            )
        )
    for tensor in main.outputs:
        rows.append(
            Row(
                "output",
                "port",
                tensor,
                [writers[tensor]] if tensor in writers else [],
                detail=name_of(tensor),
            )
        )
    return rows


def _detail(op: Op) -> str:
    """The window, the stride and the activation."""
    options, parts = op.options, []
    if op.kind.endswith("POOL_2D"):
        parts.append(f"{options.get('filter_height')}\N{MULTIPLICATION SIGN}{options.get('filter_width')}")
    elif _FAMILY_OF.get(op.kind) in ("convolution", "depthwise") and op.inputs[1]:
        parts.append("\N{MULTIPLICATION SIGN}".join(map(str, op.inputs[1].shape[1:3])))
    strides = [str(options.get(name, 1)) for name in ("stride_h", "stride_w")]
    if strides != ["1", "1"]:
        parts.append("/" + ",".join(dict.fromkeys(strides)))
    if (activation := options.get("fused_activation_function", "NONE")) != "NONE":
        parts.append(str(activation).lower())
    return " ".join(parts)


def assign_lanes(sources: Sequence[Sequence[int]]) -> list[int]:
    """The lane of each row, given the earlier rows that it reads.

    A row's result runs down its lane to its last reader, so no other row may sit in that stretch.
    """
    last_reader = {source: row for row, read in enumerate(sources) for source in read}
    lanes: list[int] = []
    busy_until: dict[int, int] = {}
    for row, read in enumerate(sources):
        ending = [lanes[source] for source in read if last_reader[source] == row]
        lane = min(ending) if ending else next(n for n in count() if busy_until.get(n, -1) < row)
        busy_until[lane] = last_reader.get(row, row)
        lanes.append(lane)
    return lanes
