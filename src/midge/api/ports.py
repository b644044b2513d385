"""What the graph around an input or an output says about its values, beyond its own type and scale."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from midge.api.info import TensorInfo
from midge.errors import ModelError
from midge.formats.tflite.metadata import FRONT_END, PREPROCESSING, Normalization, read_normalizations
from midge.graph import Op, Tensor
from midge.steps import Program

_KEEPING_VALUES = {"RESHAPE", "EXPAND_DIMS", "SQUEEZE", "TRANSPOSE"}
_MOST_STEPS = 16  # through such ops. A converter leaves two or three


def described_inputs(program: Program) -> Iterator[TensorInfo]:
    readers: defaultdict[Tensor | None, list[Op]] = defaultdict(list)
    for op in program.main.ops:
        if op.kind != "SHAPE":
            for tensor in op.inputs:
                readers[tensor].append(op)
    normalizations: dict[int, Normalization] = {}
    with suppress(ModelError):  # the model runs all the same, as it does in TFLM
        normalizations = read_normalizations(program.graph, program.main_index)
    own = {name: each for name, each in program.graph.metadata.items() if name in (PREPROCESSING, FRONT_END)}
    for position, tensor in enumerate(program.main.inputs):
        info = TensorInfo._of(tensor, program.graph)
        if tensor.dtype.is_float and (form := _quantized_form(tensor, readers)):
            info = replace(info, _quantized=replace(info, quantization=form.quantization, _type=form.dtype))
        yield replace(info, _normalization=normalizations.get(position), _metadata=own)


def last_ops(program: Program) -> Iterator[str]:
    """For each output, the kind of op that computes its values. Empty if none does."""
    writers = {tensor: op for op in program.main.ops for tensor in op.outputs}
    passing = _KEEPING_VALUES | {"QUANTIZE", "DEQUANTIZE"}
    for output in program.main.outputs:
        op = writers.get(output)
        for _ in range(_MOST_STEPS):
            if op and op.kind in passing and op.inputs[0]:
                op = writers.get(op.inputs[0])
        yield op.kind if op else ""


def _quantized_form(tensor: Tensor, readers: defaultdict[Tensor | None, list[Op]]) -> Tensor | None:
    """The result of the QUANTIZE that all of a float input goes through."""
    for _ in range(_MOST_STEPS):
        ops = readers[tensor]
        if not ops or not all(op.outputs for op in ops):
            break
        tensor = ops[0].outputs[0]
        if all(op.kind == "QUANTIZE" and op.outputs[0].quantization == tensor.quantization for op in ops):
            return tensor if tensor.quantization and not tensor.quantization.per_channel else None
        if len(ops) > 1 or ops[0].kind not in _KEEPING_VALUES:
            break
    return None
