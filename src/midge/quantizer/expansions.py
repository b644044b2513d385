"""Ops that TFLM or LiteRT lacks in 16 bits, as several that both have.

Each tensor in between has a range that follows from the function, so it needs no calibration.
"""

from collections.abc import Callable
from typing import NamedTuple

from midge.graph import Op, Tensor
from midge.grid import Span
from midge.quantizer.network import ACTIVATION, constant, new_tensor

# The normal distribution's CDF is within 2e-4 of logistic(x * (a + b * x**2)), and 0 or 1 past the reach.
_GELU_A, _GELU_B, _GELU_REACH = 1.5976, 0.070566, 4.5
_TANH_GELU_A, _TANH_GELU_B = 1.5957691, 0.0713548  # the same form, as the approximate GELU defines it


class Expansion(NamedTuple):
    ops: list[Op]
    spans: dict[Tensor, Span]


def _hard_swish(op: Op, _: Span) -> Expansion:
    x, (output,) = op.input(0), op.outputs
    six_gates, gate = (new_tensor(f"{output.name}/{name}", x.shape) for name in ("rectified", "gate"))
    ops = [
        Op("ADD", [x, constant("three", 3)], [six_gates], {ACTIVATION: "RELU6"}),
        Op("MUL", [six_gates, constant("a_sixth", 1 / 6)], [gate]),
        Op("MUL", [x, gate], [output]),
    ]
    return Expansion(ops, {six_gates: Span(0, 6), gate: Span(0, 1)})


def _gelu(op: Op, _: Span) -> Expansion:
    x, (output,) = op.input(0), op.outputs
    a, b = (_TANH_GELU_A, _TANH_GELU_B) if op.options.get("approximate") else (_GELU_A, _GELU_B)
    square, shifted, cubic, logit, gate = (
        new_tensor(f"{output.name}/{name}", x.shape)
        for name in ("square", "shifted", "cubic", "logit", "gate")
    )
    ops = [
        Op("MUL", [x, x], [square]),
        Op("ADD", [square, constant("gelu_offset", a / b)], [shifted]),
        Op("MUL", [x, shifted], [cubic]),
        Op("MUL", [cubic, constant("gelu_factor", b)], [logit]),
        Op("LOGISTIC", [logit], [gate]),
        Op("MUL", [x, gate], [output]),
    ]
    most = _GELU_REACH**2 + a / b
    spans = {square: _GELU_REACH**2, shifted: most, cubic: _GELU_REACH * most, logit: _GELU_REACH * most * b}
    return Expansion(ops, {tensor: Span(-end, end) for tensor, end in spans.items()} | {gate: Span(0, 1)})


def _squared_difference(op: Op, result: Span) -> Expansion:
    (output,), reach = op.outputs, result.high**0.5
    difference = new_tensor(f"{output.name}/difference", output.shape)
    ops = [Op("SUB", op.inputs, [difference]), Op("MUL", [difference, difference], [output])]
    return Expansion(ops, {difference: Span(-reach, reach)})


# Each takes the op and the range of its output.
EXPANSIONS: dict[str, Callable[[Op, Span], Expansion]] = {
    "GELU": _gelu,
    "HARD_SWISH": _hard_swish,
    "SQUARED_DIFFERENCE": _squared_difference,
}
