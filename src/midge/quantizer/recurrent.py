"""The constants and the state of TFLM's fused recurrent ops, in int8. Each has a scheme of its own."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, DType
from midge.graph import Op, Quantization, Tensor
from midge.grid import Grid, Span
from midge.quantizer.extents import Extents
from midge.quantizer.network import constant, new_tensor, values_of, with_inputs
from midge.quantizer.ranges import grid_for

_LSTM_WEIGHTS, _LSTM_BIASES, _LSTM_HIDDEN, _LSTM_CELL = range(1, 9), range(12, 16), 18, 19
_LEAST_CELL_REACH = 8  # only the state after a sequence is seen, and it may have been larger on the way
_STATE_HEADROOM = 2


def _lstm(op: Op, given: Grid, result: Grid, extents: Extents) -> Op:
    weights = {at: _symmetric(op.input(at), INT8) for at in _LSTM_WEIGHTS}
    biases = {
        at: _with_scale(op.input(at), INT32, given.scale * _scale(each))
        for at, each in zip(_LSTM_BIASES, weights.values(), strict=False)
    }
    cell = op.input(_LSTM_CELL)
    reach = max(_STATE_HEADROOM * max(map(abs, extents.seen[cell].span)), _LEAST_CELL_REACH)
    state = {
        _LSTM_HIDDEN: _on(op.input(_LSTM_HIDDEN), result),
        _LSTM_CELL: _on(cell, Grid(INT16, 2.0 ** math.ceil(math.log2(reach)) / 2**15, 0)),
    }
    # LiteRT reads the hidden state's scale from the last of five tensors that hold nothing.
    gates = [new_tensor(f"{cell.name}/gate{number}", (0,), FLOAT32) for number in range(4)]
    hidden = new_tensor(f"{cell.name}/hidden", (0,), INT8, result.quantization)
    return replace(with_inputs(op, weights | biases | state), intermediates=[*gates, hidden])


def _svdf(op: Op, given: Grid, result: Grid, extents: Extents) -> Op:
    times, state = _symmetric(op.input(2), INT16), op.input(4)
    # The products over time are summed in an int32, so the weights leave room for all of them.
    room = max(abs(values_of(times).astype(float)).sum(1).max() * op.options["rank"] / 2**15, 1)
    times = _with_scale(op.input(2), INT16, _scale(times) * room)
    grid = grid_for(INT16, Span(*(_STATE_HEADROOM * end for end in extents.seen[state].span)))
    bias = op.input(3) if op.input(3).size else constant("bias", np.zeros(op.outputs[0].shape[-1]))
    operands = [_symmetric(op.input(1), INT8), times, _with_scale(bias, INT32, grid.scale * _scale(times))]
    return with_inputs(op, dict(enumerate([*operands, _on(state, grid)], start=1)))


def _symmetric(tensor: Tensor, dtype: DType) -> Tensor:
    return _with_scale(tensor, dtype, (float(abs(values_of(tensor)).max()) or 1) / dtype.max)


def _with_scale(tensor: Tensor, dtype: DType, scale: float) -> Tensor:
    steps = np.rint(values_of(tensor).astype(float) / scale).clip(dtype.min, dtype.max)
    return constant(tensor.name, steps, dtype, Quantization(scale))


def _scale(tensor: Tensor) -> float:
    assert tensor.quantization
    return tensor.quantization.scales[0]


def _on(variable: Tensor, grid: Grid) -> Tensor:
    return replace(variable, dtype=grid.dtype, quantization=grid.quantization)


# Each takes the op, the grids of its input and its output, and the extents.
RECURRENT: Mapping[str, Callable[[Op, Grid, Grid, Extents], Op]] = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "SVDF": _svdf,
}
