"""Passes that keep weights as small on a device as they are in the file."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from midge.dtypes import INT4, INT8, INT16, Array
from midge.fixedpoint.floats import widen_half
from midge.fixedpoint.formulas import Requantize
from midge.ir import Expr, evaluate
from midge.isa.arm import half_to_float
from midge.steps import (
    Block,
    Buffer,
    Conv,
    Formula,
    IndexedMap,
    Map,
    Program,
    Reduce,
    Routine,
    Step,
    Storage,
    View,
    identity,
    walk,
)
from midge.steps.base import readers_of, writers_of
from midge.steps.conv import Widening


def mark_shared_weights(program: Program) -> Program:
    """Unrolled layers have the same weights, but each its own scales. Kernels then store the two apart."""
    contents = {
        step: (step.weights.shape, weights.tobytes())
        for step in program.body
        if isinstance(step, Conv) and (weights := step.weights.constant) is not None
    }
    counts = Counter(contents.values())
    return program.replacing(
        {step: [replace(step, shares_weights=True)] for step, key in contents.items() if counts[key] > 1}
    )


def decode_in_kernels(program: Program) -> Program:
    """An integer convolution or dense layer takes the place of the step that decodes its table of weights."""
    readers, top_level = readers_of(program), set(program.body)
    decoders = {
        step.writes[0].buffer: (step, View.of(step.writes[0].buffer.name, step.known_output).buffer)
        for step in program.body
        if isinstance(step, Routine) and step.known_output is not None
    }

    def decoded(view: View) -> View:
        return replace(view, buffer=decoders[view.buffer][1]) if view.buffer in decoders else view

    changes: dict[Step, Block] = {}
    for step in program.body:
        if not isinstance(step, Conv) or not isinstance(step.epilogue, Requantize):
            continue
        # A bias is small, and no tuned kernel takes one that is not constant.
        new = replace(step, bias=step.bias and decoded(step.bias))
        decoder, _ = decoders.get(step.weights.buffer, (None, None))
        if decoder and decoder.name == "decode_indexed" and _takes_palette(new):
            new = replace(new, weights=decoded(step.weights), has_palette=True)
        if new.weights.constant is not None and new.reads != step.reads:
            changes[step] = [new]
    for buffer, (decoder, _) in decoders.items():
        users = readers[buffer]
        if top_level.issuperset(users) and not any(
            view.buffer is buffer for user in users if user for view in changes.get(user, [user])[0].reads
        ):
            changes[decoder] = []
    return program.replacing(changes)


def _takes_palette(step: Conv) -> bool:
    """Whether the tuned kernel that reads one will take the layer."""
    dtype = step.input.dtype
    return (
        dtype in (INT8, INT16)
        and dtype.min <= step.input_zero_point <= dtype.max
        and step.weights.dtype is INT8
        and not step.weights_zero_point
        and (step.bias is None or step.bias.constant is not None)
        and step.groups == 1
        and step.window.always_meets_input
    )


def widen_in_kernels(program: Program) -> Program:
    """The steps that use float16 or quantized constants widen each as they read it, so it takes no RAM."""
    interface = {view.buffer for view in program.inputs + program.outputs}
    private = {
        buffer
        for buffer, writers in writers_of(program).items()
        if len(writers) == 1 and buffer.storage is Storage.ARENA and buffer not in interface
    }
    fusion = _Fusion(private)
    program = replace(program, body=fusion.block(program.body))
    readers, unused = readers_of(program), set[Step | None]()
    for step in reversed(list(walk(program.body))):  # a later one may be all that reads an earlier one
        if isinstance(step, Map) and step.output.buffer in fusion.narrow:
            unused |= {step} if unused.issuperset(readers[step.output.buffer]) else set()
    return replace(program, body=_without(program.body, unused))


@dataclass(frozen=True)
class _Narrow:
    """A buffer that is formula(stored, *parameters). Each array has a value for every element of it."""

    formula: Formula
    stored: Array
    parameters: Sequence[Array]

    def seen_as(self, view: View) -> _Narrow:
        stored, *parameters = (view.within(flat.ravel()) for flat in (self.stored, *self.parameters))
        return _Narrow(self.formula, stored, parameters)

    def stored_view(self, view: View) -> View:
        return replace(view, buffer=View.of(view.buffer.name, self.stored).buffer)


class _Fusion:
    def __init__(self, private: set[Buffer]) -> None:
        self._private = private
        self.narrow: dict[Buffer, _Narrow] = {}

    def block(self, block: Block) -> Block:
        return [self._step(step) for step in block]

    def _step(self, step: Step) -> Step:
        match step:
            case Map() if narrow := self._as_narrow(step):
                self.narrow[step.output.buffer] = narrow
            case _ if not any(view.buffer in self.narrow for view in step.reads):
                pass
            case Map():
                inputs, formula = self._fused(step.inputs, step.formula)
                return replace(step, inputs=inputs, formula=formula)
            case Reduce():
                inputs, term = self._fused(step.inputs, step.term)
                return replace(step, inputs=inputs, term=term)
            case IndexedMap():
                views, formula = self._fused([each.view for each in step.inputs], step.formula)
                indexed = [replace(each, view=view) for each, view in zip(step.inputs, views, strict=True)]
                return replace(step, inputs=indexed, formula=formula)
            case Conv():
                return self._convolution(step)
        return step.with_blocks([self.block(block) for block in step.blocks])

    def _as_narrow(self, step: Map) -> _Narrow | None:
        """If it widens a constant, or rearranges one that is widened."""
        output = step.output
        if output.buffer not in self._private or not output.is_dense or output.size != output.buffer.size:
            return None
        if not step.inputs or not 0 < output.size <= step.inputs[0].buffer.size:
            return None
        if step.formula is identity and (source := self.narrow.get(step.inputs[0].buffer)):
            return source.seen_as(step.inputs[0])
        stored, *parameters = constants = [view.constant for view in step.inputs]
        if stored is None or any(each is None for each in constants) or not output.dtype.is_float:
            return None
        formula = half_to_float if step.formula is widen_half else step.formula
        return _Narrow(formula, stored, list(map(np.asarray, parameters)))

    def _fused(self, views: Sequence[View], formula: Formula) -> tuple[Sequence[View], Formula]:
        """Those with a scale for each channel stay as they are."""
        sources = [self.narrow.get(view.buffer) for view in views]
        sources = [None if source is None or source.parameters else source for source in sources]
        if not any(sources):
            return views, formula

        def fused(*values: Expr) -> Expr:
            pairs = zip(sources, values, strict=True)
            return formula(*(source.formula(value) if source else value for source, value in pairs))

        pairs = zip(sources, views, strict=True)
        return [source.stored_view(view) if source else view for source, view in pairs], fused

    def _convolution(self, step: Conv) -> Conv:
        if step.bias and (source := self.narrow.get(step.bias.buffer)):
            bias = source.seen_as(step.bias)
            values = evaluate(bias.formula, bias.stored, *bias.parameters)
            step = replace(step, bias=View.of(step.bias.buffer.name, values))
        if source := self.narrow.get(step.weights.buffer):
            weights = source.seen_as(step.weights)
            stored = View.of(step.weights.buffer.name, weights.stored)
            step = replace(
                step,
                weights=stored,
                widening=Widening(weights.formula, [_by_block(each) for each in weights.parameters]),
                has_packed_weights=stored.dtype is INT8 and INT4.holds(weights.stored),
            )
        return step


def _by_block(values: Array) -> Array:
    """From a value for each weight to [filter][block], with the longest blocks in which they are equal."""
    rows = values.reshape(len(values), -1)
    rows = rows[:1] if (rows == rows[0]).all() else rows
    changes = np.flatnonzero((rows[:, 1:] != rows[:, :-1]).any(axis=0)) + 1
    return rows[:, :: math.gcd(rows.shape[1], *changes.tolist())]


def _without(block: Block, unused: set[Step | None]) -> Block:
    kept = (step for step in block if step not in unused)
    return [step.with_blocks([_without(nested, unused) for nested in step.blocks]) for step in kept]
