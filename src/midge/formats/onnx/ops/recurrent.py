"""LSTM, GRU and RNN, unrolled over time.

TFLite's own LSTM op would carry its state into the next inference, where ONNX's starts afresh.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import TypeAlias

import numpy as np

from midge import limits
from midge.dtypes import Array
from midge.errors import UnsupportedError
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.dense import dense
from midge.formats.onnx.ops.elementwise import hard_sigmoid
from midge.formats.onnx.ops.movement import concatenate, sliced, split, stack, unstack
from midge.formats.onnx.value import Value

Activation: TypeAlias = Callable[[Value], Value]
Step: TypeAlias = Callable[
    ..., list[Value]
]  # from the input's share of the gates and the state, to the next state

_ACTIVATIONS = {"sigmoid": "LOGISTIC", "tanh": "TANH", "relu": "RELU"}


@dataclass(frozen=True)
class _Direction:
    node: Node
    index: int
    weights: Value  # the recurrent ones
    bias: Array  # likewise
    activations: list[Activation]

    @property
    def units(self) -> int:
        return self.weights.shape[1]


def _rnn(cell: _Direction) -> Step:
    bias = cell.weights.like(cell.bias)
    return lambda share, hidden: [cell.activations[0](share + dense(hidden, cell.weights, bias))]


def _gru(cell: _Direction) -> Step:
    (gate, squash), units, whole_bias = cell.activations, cell.units, cell.weights.like(cell.bias)
    weights, biases = (split(each, 0, [2 * units, units]) for each in (cell.weights, whole_bias))

    def step(share: Value, hidden: Value) -> list[Value]:
        of_gates, of_candidate = split(share, 1, [2 * units, units])
        update, reset = split(gate(of_gates + dense(hidden, weights[0], biases[0])), 1, [units] * 2)
        if cell.node.setting("linear_before_reset"):
            candidate = squash(of_candidate + reset * dense(hidden, weights[1], biases[1]))
        else:
            candidate = squash(of_candidate + dense(reset * hidden, weights[1], biases[1]))
        return [candidate + update * (hidden - candidate)]

    return step


def _lstm(cell: _Direction) -> Step:
    if cell.node.setting("input_forget"):
        raise UnsupportedError("input_forget")
    (gate, squash, squash_memory), bias = cell.activations, cell.weights.like(cell.bias)
    given = cell.node.optional(7)
    peepholes = [given.like(each) for each in given.data[cell.index].reshape(3, cell.units)] if given else []

    def step(share: Value, hidden: Value, memory: Value) -> list[Value]:
        *gates, candidate = split(share + dense(hidden, cell.weights, bias), 1, [cell.units] * 4)

        def opened(index: int, seen: Value) -> Value:
            return gate(gates[index] + seen * peepholes[index] if peepholes else gates[index])

        memory = opened(2, memory) * memory + opened(0, memory) * squash(candidate)
        return [opened(1, memory) * squash_memory(memory), memory]

    return step


# Each cell, its default activations, and the inputs that have its first state.
_CELLS = {
    "RNN": (_rnn, ["tanh"], [5]),
    "GRU": (_gru, ["sigmoid", "tanh"], [5]),
    "LSTM": (_lstm, ["sigmoid", "tanh", "tanh"], [5, 6]),
}


def recurrent(node: Node) -> list[Value]:
    make_step, defaults, state_inputs = _CELLS[node.kind]
    is_batch_first, direction = node.setting("layout"), node.setting("direction")
    x = node[0].swap(0, 1) if is_batch_first else node[0]
    (length, batch, _), (count, gates, units) = x.shape, node[2].shape
    limits.OPS.check(length, f"it has {length:,} steps")
    if count != 1 + (direction == "bidirectional"):
        raise ValueError(f"its weights do not fit the direction {direction!r}")
    if set(node.setting("sequence_lens", [length])) != {length}:
        raise UnsupportedError("sequences of unlike lengths")
    given, activations = node.optional(3), _activations(node, defaults * count)
    biases = given.data.reshape(count, 2, gates) if given else np.zeros((count, 2, gates))
    firsts = [node.optional(index) for index in state_inputs]
    firsts_by_direction = [
        (each.swap(0, 1) if is_batch_first else each) if each else x.like(np.zeros((count, batch, units)))
        for each in firsts
    ]
    sequences, lasts = [], []
    for index in range(count):
        own = [next(activations) for _ in defaults]
        step = make_step(_Direction(node, index, _at(node[2], index), biases[index, 1], own))
        shares = unstack(dense(x, _at(node[1], index), x.like(biases[index, 0])))
        state, hiddens = [_at(each, index).reshape(batch, units) for each in firsts_by_direction], []
        way = -1 if index or direction == "reverse" else 1
        for share in shares[::way]:
            state = step(share, *state)
            hiddens.append(state[0])
        sequences.append(stack(hiddens[::way]))
        lasts.append(state)
    # Directions are joined along the units, which is how the next layer reads them.
    joined = concatenate(sequences, 2).reshape(length, batch, count, units)
    states = [stack(each).swap(0, 1) if is_batch_first else stack(each) for each in zip(*lasts, strict=True)]
    return [joined.swap(0, 1) if is_batch_first else joined.swap(1, 2), *states]


def _at(x: Value, index: int) -> Value:
    return sliced(x, {0: range(x.shape[0])[index : index + 1]}).reshape(*x.shape[1:])


def _activations(node: Node, defaults: list[str]) -> Iterator[Activation]:
    names = [name.decode().lower() for name in node.setting("activations", [])] or defaults
    alphas, betas = (iter(node.setting(name, [])) for name in ("activation_alpha", "activation_beta"))
    if node.setting("clip"):
        raise UnsupportedError("clip")
    for name in names:
        if name == "hardsigmoid":
            yield partial(hard_sigmoid, alpha=next(alphas, 0.2), beta=next(betas, 0.5))
        elif name in _ACTIVATIONS:
            yield methodcaller("apply", _ACTIVATIONS[name])
        else:
            raise UnsupportedError(f"the activation {name!r}")


OPS: dict[str, Handler] = dict.fromkeys(_CELLS, recurrent)
