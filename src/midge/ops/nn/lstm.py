"""UNIDIRECTIONAL_SEQUENCE_LSTM, as a loop over time.

Each gate adds two dense layers, one of the input and one of the hidden state. In integers each gives Q3.12 in
an int16, and the gates' activations give Q15. The gates take turns, so that little is alive at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64, DType
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint import floats
from midge.fixedpoint.formulas import Clamp, Requantize, apply_multiplier
from midge.fixedpoint.sigmoid import Int16Sigmoid
from midge.graph import Op
from midge.ir import Expr, clamp, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.findings import (
    QUANTIZE_AGAIN,
    note_bias,
    note_ignored_zero_points,
    note_misread,
    note_sums,
    note_wrap,
)
from midge.ops.common.node import Node, Value
from midge.ops.common.options import real_activation
from midge.ops.nn.hybrid import hybrid
from midge.ops.nn.sequence import Clock
from midge.ops.nn.weighted import CONVERT_TO_INT8
from midge.steps import Block, Conv, Formula, Map, View, Window, copy

_GATES = ("input", "forget", "cell", "output")
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _HIDDEN, _CELL = 1, 5, 12, 18, 19  # among the op's inputs
_VARIANTS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalization": range(20, 24)}
_BIAS_TYPES = {FLOAT32: [FLOAT32], INT8: [INT32], INT16: [INT32, INT64]}
_GATE_SCALE, _ACTIVATION_SCALE = 2.0**-12, 2.0**-15


def lstm(node: Node) -> Block:
    _refuse_variants(node)
    x = node.input(0, _BIAS_TYPES, rank=3)
    setup: Block = []
    gates = _gates(node, x, setup)
    time_axis, units = 0 if node.option("time_major", False) else 1, gates["input"].from_input.shape[0]
    batch, length = x.shape[1 - time_axis], x.shape[time_axis]
    hidden = node.variable(_HIDDEN, [x.dtype], "hidden state", (batch, units))
    cell = node.variable(_CELL, [_gate_type(x)], "cell state", (batch, units))
    if hidden.view.buffer is cell.view.buffer:
        raise ModelError(f"has one tensor for its cell state and its {hidden}. The file is damaged.")
    output = node.output((*x.shape[:2], units), [x.dtype])
    if output.view.size == 0:
        return []
    if x.dtype is not FLOAT32:
        _note_parameters(node, hidden, cell, output)
    formulas = _float_cell(node, hidden) if x.dtype is FLOAT32 else _integer_cell(node, hidden, cell)
    clock, body = Clock(View.new("time", INT32, (1,)), length, time_axis), Block()

    def take() -> View:
        current, steps = (x.view, []) if length == 1 else clock.take(x.view)
        body.extend(steps)
        return current

    def apply(name: str, formula: Formula, *inputs: View) -> View:
        body.append(Map(result := View.new(name, cell.dtype, cell.shape), list(inputs), formula))
        return result

    def gate(name: str, formula: Formula, current: View) -> View:
        first = _share(node, x, current, gates[name].from_input, gates[name].bias, body)
        return apply(
            name, formula, first, _share(node, hidden, hidden.view, gates[name].from_hidden, None, body)
        )

    # A Map cannot work in place on the state: its kernel may compute an element twice.
    current = take()
    body.append(
        copy(cell.view, apply("kept", formulas.kept, cell.view, gate("forget", formulas.sigmoid, current)))
    )
    news = gate("input", formulas.sigmoid, current), gate("cell", formulas.cell_gate, current)
    body.append(copy(cell.view, apply("cell", formulas.next_cell, cell.view, *news)))
    # Taken again, so that it need not stay alive beside three gates.
    body.append(Map(hidden.view, [cell.view, gate("output", formulas.sigmoid, take())], formulas.next_hidden))
    if length == 1:
        return [*setup, *body, copy(output.view.reshape(batch, units), hidden.view)]
    return setup + clock.loop([*body, clock.put_and_tick(output.view, hidden.view)])


def _refuse_variants(node: Node) -> None:
    found = [name for name, indices in _VARIANTS.items() if any(map(node.has_input, indices))]
    found += ["no input gate"] * (not node.has_input(_INPUT_WEIGHTS))
    found += ["diagonal recurrent weights"] * node.option("diagonal_recurrent_tensors", False)
    if found:
        raise UnsupportedError(f"has {' and '.join(found)}, which TFLM refuses too. Use a plain LSTM layer.")


@dataclass(frozen=True)
class _Gate:
    from_input: Value
    from_hidden: Value
    bias: View


def _gate_type(x: Value) -> DType:
    return FLOAT32 if x.dtype is FLOAT32 else INT16


def _share(node: Node, source: Value, rows: View, weights: Value, bias: View | None, steps: Block) -> View:
    """Adds the steps of one of a gate's two dense layers, and returns where its result lies."""
    units, depth = weights.shape
    count = rows.size // depth
    result = View.new("share", _gate_type(source), (count, units))
    views = (
        result.reshape(1, 1, count, units),
        rows.reshape(1, 1, count, depth),
        weights.view.reshape(units, 1, 1, depth),
        bias,
        Window.pointwise(count),
    )
    if source.dtype is not FLOAT32:
        accumulator, max_shift = (INT32, 30) if source.dtype is INT8 else (INT64, 14)
        factor = node.intermediate(source.scale * weights.scale) / _GATE_SCALE
        epilogue = Requantize(node.multiplier(factor, max_shift), 0, Clamp.full(INT16))
        if accumulator is INT32:
            note_sums(node, source, weights, weights.zero_point, bias, epilogue.multiplier)
        steps.append(Conv(*views, accumulator, epilogue, source.zero_point, weights.zero_point))
        return result
    step = Conv(*views, FLOAT32, Clamp.full(FLOAT32))
    if weights.dtype is FLOAT32:
        steps.append(step)
    else:
        asymmetric = node.option("asymmetric_quantize_inputs", False)
        steps += hybrid(step, np.full(units, weights.scale), asymmetric, by_row=True)
    return result


def _gates(node: Node, x: Value, setup: Block) -> dict[str, _Gate]:
    first = node.input(_INPUT_WEIGHTS, [FLOAT32, INT8] if x.dtype is FLOAT32 else [INT8], "weights", rank=2)
    if first.view.size == 0:
        raise ModelError(f"has empty {first}.")
    units, bias_type = first.shape[0], node.input(_BIASES, _BIAS_TYPES[x.dtype], "bias").dtype
    if x.dtype is FLOAT32 and first.dtype is INT8:
        node.tflm("wrong", "is hybrid: TFLM reads its int8 weights as floats.", CONVERT_TO_INT8)
    if x.dtype is INT16 and bias_type is INT32:
        node.tflm("wrong", "has int32 biases, which TFLM reads as int64.", "Convert again with int64 biases.")

    def each_gate(start: int, dtype: DType, role: str, *shape: int) -> list[Value]:
        values = [node.input(start + i, [dtype], f"{gate} gate's {role}") for i, gate in enumerate(_GATES)]
        for value in values:
            if value.shape != shape:
                raise ModelError(f"needs shape {list(shape)} for its {value}.")
        return values

    inputs = each_gate(_INPUT_WEIGHTS, first.dtype, "input weights", units, x.shape[2])
    recurrent = each_gate(_RECURRENT_WEIGHTS, first.dtype, "recurrent weights", units, units)
    biases = each_gate(_BIASES, bias_type, "bias", units)
    if x.dtype is not FLOAT32:
        for weights, bias in zip(inputs, biases, strict=True):
            note_bias(node, bias, np.array([x.scale * weights.scale]), _GATE_SCALE)
    widened = [_widened(bias, _BIAS_TYPES[x.dtype][-1], setup) for bias in biases]
    return dict(zip(_GATES, map(_Gate, inputs, recurrent, widened), strict=True))


def _note_parameters(node: Node, hidden: Value, cell: Value, output: Value) -> None:
    note_misread(node, [hidden.tensor], output.tensor)
    note_ignored_zero_points(node, cell)
    if cell.scale > 0 and not math.isclose(math.log2(cell.scale), round(math.log2(cell.scale)), abs_tol=1e-3):
        cause = "has a cell scale that TFLM rounds to a power of two, as midge then does."
        node.tflm("wrong", cause, QUANTIZE_AGAIN)


def _widened(bias: Value, dtype: DType, steps: Block) -> View:
    if bias.dtype is dtype:
        return bias.view
    if bias.view.constant is not None:
        return View.of(bias.tensor.name, bias.constant().astype(dtype.numpy))
    steps.append(Map(wide := View.new("bias", dtype, bias.shape), [bias.view], lambda x: x.to(dtype)))
    return wide


@dataclass(frozen=True)
class _Cell:
    """The formulas of one time step. Those of the gates take the two layers' shares."""

    sigmoid: Formula
    cell_gate: Formula
    kept: Formula  # from the cell state and the forget gate
    next_cell: Formula  # from what is kept, and the input and cell gates
    next_hidden: Formula  # from the new cell state and the output gate


def _float_cell(node: Node, hidden: Value) -> _Cell:
    activation: Callable[[Expr], Expr] = floats.tanh
    if (name := node.option("fused_activation_function", "NONE")) != "TANH":
        node.tflm("aborts", f"has the activation {name}.", "Use tanh.")
        activation = real_activation(node, hidden)
    limit = node.option("cell_clip", 0.0)

    def next_cell(kept: Expr, input_gate: Expr, cell_gate: Expr) -> Expr:
        total = kept + input_gate * cell_gate
        return Clamp(-limit, limit, FLOAT32)(total) if limit > 0 else total

    return _Cell(
        lambda a, b: floats.logistic(a + b),
        lambda a, b: activation(a + b),
        lambda cell, forget_gate: forget_gate * cell,
        next_cell,
        lambda cell, output_gate: activation(cell) * output_gate,
    )


def _integer_cell(node: Node, hidden: Value, cell: Value) -> _Cell:
    if (name := node.option("fused_activation_function", "NONE")) != "TANH":
        raise UnsupportedError(f"is quantized and has the activation {name}, on which TFLM aborts. Use tanh.")
    if not 2.0**-30 <= cell.scale <= 4 or hidden.scale <= 0:
        raise ModelError(f"has a scale out of range for its {cell}, or its {hidden}.")
    node.tflm(
        "wrong",
        "carries its state from one inference to the next, but CMSIS-NN's kernel starts each from zero.",
        "Give it a whole sequence at a time and reset between them, or build with the reference LSTM kernel.",
        build="CMSIS-NN",
    )
    exponent = round(math.log2(cell.scale))  # the converter gives it a power of two
    of_gate = Int16Sigmoid(name="gate")
    of_cell = Int16Sigmoid(3 << max(exponent + 12, 0), max(-exponent - 12, 0), "cell")
    limit = node.option("cell_clip", 0.0)
    most = int(min(limit / cell.scale, INT16.max)) if limit > 0 else None

    def product(name: str, a: Expr, b: Expr) -> Expr:
        return apply_multiplier(a.to(INT32) * b.to(INT32), multipliers[name], f"{name}_")

    multipliers = {
        "kept": node.multiplier(_ACTIVATION_SCALE),
        "added": node.multiplier(_ACTIVATION_SCALE**2 / cell.scale),
        "hidden": node.multiplier(_ACTIVATION_SCALE**2 / hidden.scale),
    }
    note_wrap(node, _ACTIVATION_SCALE**-2, multipliers["hidden"])

    def next_cell(kept: Expr, input_gate: Expr, cell_gate: Expr) -> Expr:
        total = kept.to(INT32) + _saturated(product("added", input_gate, cell_gate))
        return (Clamp.full(INT16) if most is None else Clamp(-most, most, INT16))(total)

    zero_point = setting("hidden_zero_point", hidden.zero_point, INT32)
    return _Cell(
        lambda a, b: of_gate.logistic(_saturated(a.to(INT32) + b.to(INT32))),
        lambda a, b: of_gate.tanh(_saturated(a.to(INT32) + b.to(INT32))),
        lambda cell, forget_gate: _saturated(product("kept", forget_gate, cell)).to(INT16),
        next_cell,
        lambda cell, gate: Clamp.full(hidden.dtype)(product("hidden", of_cell.tanh(cell), gate) + zero_point),
    )


def _saturated(x: Expr) -> Expr:
    return clamp(x, INT16.min, INT16.max)


def _macs(op: Op) -> int:
    weights = sum(op.input(_INPUT_WEIGHTS + index).size for index in range(2 * len(_GATES)))
    return math.prod(op.input(0).shape[:-1]) * weights


OPS = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": OpDef(
        lstm,
        resolver="AddUnidirectionalSequenceLSTM",
        record_bytes=768,
        macs=_macs,
        min_inputs=24,
        max_inputs=24,
        scratch=lambda op: [op.input(_CELL).nbytes] * len(_GATES),
    )
}
