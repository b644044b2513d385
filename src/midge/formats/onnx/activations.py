"""Recognises activations that were exported in pieces.

Exporters order the pieces in many ways. So a chain of elementwise nodes with one input is not matched by its
form: it is evaluated over the whole range of float32, and compared with each activation.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from midge.dtypes import FLOAT32, Array
from midge.formats.onnx.node import Node
from midge.formats.onnx.value import Value

_MAX_PIECES = 12
_MAGNITUDES = np.concatenate([np.arange(0, 8, 1 / 16), np.geomspace(1e-30, 3e38, 64)])
_X = np.concatenate([-_MAGNITUDES, _MAGNITUDES])
_erf = np.vectorize(math.erf)

_UNARY: dict[str, Callable[[Array], Array]] = {
    "Erf": _erf,
    "Neg": np.negative,
    "Relu": partial(np.maximum, 0),
    "Tanh": np.tanh,
}
_BINARY: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Max": np.maximum,
    "Min": np.minimum,
}
_PIECES = {*_UNARY, *_BINARY, "Clip", "HardSigmoid"}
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
        inputs, longest = set(_variables(node)), None
        while len(chain) <= _MAX_PIECES:
            if len(inputs) == 1 and (found := _match(x := next(iter(inputs)), chain)):
                longest = partial(x.apply, found[0], **found[1])
            if not (known := inputs & self._pieces.keys()):
                break
            latest = max(known, key=lambda value: self._pieces[value][0])
            chain.insert(0, (latest, piece := self._pieces[latest][1]))
            inputs = inputs - {latest} | set(_variables(piece))
        return longest().reshape(*node.shape) if longest else None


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


def _evaluated(node: Node, terms: list[Array]) -> Array:
    if node.kind == "Clip":
        return terms[0].clip(node.setting("min", -np.inf), node.setting("max", np.inf))
    if node.kind == "HardSigmoid":
        return (terms[0] * float(node.setting("alpha")) + float(node.setting("beta"))).clip(0, 1)
    return _UNARY[node.kind](terms[0]) if node.kind in _UNARY else reduce(_BINARY[node.kind], terms)


def _match(x: Value, chain: list[tuple[Value | None, Node]]) -> tuple[str, dict[str, Any]] | None:
    curves: dict[Value | None, Array] = {x: _X}
    for output, node in chain:
        terms = [
            each.data.astype(float).ravel() if each.is_constant else curves[each] for each in node.operands
        ]
        curves[output] = _evaluated(node, terms)
    for kind, options, curve in _ACTIVATIONS:
        # Constants were rounded to float32. Near 0 there is no slack, so that max(x, epsilon) is no RELU.
        if (abs(curves[None] - curve) <= 2e-6 * (abs(curve) + abs(_X).clip(max=1))).all():
            return kind, options
    return None
