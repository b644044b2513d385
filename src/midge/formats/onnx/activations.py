"""Recognises activations that were exported in pieces.

Exporters order the pieces in many ways. So a chain of elementwise nodes with one input is not matched by its
form: it is evaluated over the whole range of float32, and compared with each activation.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from midge.dtypes import FLOAT32, Array
from midge.formats.onnx.node import Node
from midge.formats.onnx.value import Value

_MAX_PIECES = 12
_MAGNITUDES = np.concatenate([np.arange(0, 8, 1 / 16), np.geomspace(1e-30, 3e38, 64)])
_X = np.concatenate([-_MAGNITUDES, _MAGNITUDES])
_erf = np.vectorize(math.erf)

_PIECES: dict[str, Callable[..., Array]] = {
    "Add": lambda node, a, b: a + b,
    "Sub": lambda node, a, b: a - b,
    "Mul": lambda node, a, b: a * b,
    "Div": lambda node, a, b: a / b,
    "Pow": lambda node, a, b: a**b,
    "Max": lambda node, *terms: np.max(np.broadcast_arrays(*terms), axis=0),
    "Min": lambda node, *terms: np.min(np.broadcast_arrays(*terms), axis=0),
    "Neg": lambda node, x: -x,
    "Erf": lambda node, x: _erf(x),
    "Tanh": lambda node, x: np.tanh(x),
    "Relu": lambda node, x: x.clip(min=0),
    "Clip": lambda node, x, *_: x.clip(node.setting("min", -np.inf), node.setting("max", np.inf)),
    "HardSigmoid": lambda node, x: (node.setting("alpha") * x + node.setting("beta")).clip(0, 1),
}
_ACTIVATIONS: list[tuple[str, dict[str, Any], Array]] = [
    ("RELU", {}, _X.clip(min=0)),
    ("RELU6", {}, _X.clip(0, 6)),
    ("HARD_SWISH", {}, _X * (_X + 3).clip(0, 6) / 6),
    ("GELU", {"approximate": False}, _X / 2 * (1 + _erf(_X / math.sqrt(2)))),
    ("GELU", {"approximate": True}, _X / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (_X + 0.044715 * _X**3)))),
]


class Recogniser:
    def __init__(self) -> None:
        self._pieces: dict[Value, tuple[int, Node]] = {}  # by their outputs, with their places in the model

    def remember(self, node: Node, output: Value) -> None:
        if _is_piece(node):
            self._pieces[output] = len(self._pieces), node

    def activation(self, node: Node) -> Value | None:
        """One op that stands for this node and the pieces before it, if there is one."""
        if not _is_piece(node):
            return None
        chain: list[tuple[Value | None, Node]] = [(None, node)]
        inputs = set(_variables(node))
        while len(chain) <= _MAX_PIECES:
            if len(inputs) == 1 and (found := _match(*inputs, chain)):
                return found.reshape(*node.shape)
            if not (known := inputs & self._pieces.keys()):
                break
            latest = max(known, key=lambda value: self._pieces[value][0])
            chain.insert(0, (latest, piece := self._pieces[latest][1]))
            inputs = inputs - {latest} | set(_variables(piece))
        return None


def _is_piece(node: Node) -> bool:
    settings = node.operands[1:] if node.kind == "Clip" else []
    return (
        node.kind in _PIECES
        and all(each.size == 1 if each.is_constant else not each.codes for each in node.operands)
        and all(each.dtype is FLOAT32 for each in _variables(node))
        and all(each.is_constant for each in settings)
    )


def _variables(node: Node) -> list[Value]:
    return [value for value in node.operands if not value.is_constant]


def _match(x: Value, chain: list[tuple[Value | None, Node]]) -> Value | None:
    curves: dict[Value | None, Array] = {x: _X}
    for output, node in chain:
        terms = [
            each.data.astype(float).ravel() if each.is_constant else curves[each] for each in node.operands
        ]
        curves[output] = _PIECES[node.kind](node, *terms)
    for kind, options, curve in _ACTIVATIONS:
        # Constants were rounded to float32. Near 0 there is no slack, so that max(x, epsilon) is no RELU.
        if (abs(curves[None] - curve) <= 2e-6 * (abs(curve) + abs(_X).clip(max=1))).all():
            return x.apply(kind, **options)
    return None
