"""Passes that enlarge constants so that tuned kernels can take them. That trades space for speed."""

import math
import operator
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from midge import limits
from midge.steps import Block, Buffer, Indexed, Map, Program, Step, Storage, View, Workspace
from midge.steps.base import writers_of

_LONG_ENOUGH, _TOO_LONG = 64, 1 << 14  # elements


def widen_constants(program: Program) -> Program:
    """Works out such things as float16 weights as float32. What takes no more space was folded at load."""
    return replace(program, body=_Widening(program).block(program.body))


class _Widening:
    def __init__(self, program: Program) -> None:
        self._writers = writers_of(program)
        self._interface = {view.buffer for view in program.inputs + program.outputs}
        self._constants: dict[Buffer, Buffer] = {}
        self._room = limits.MAX_WIDENED_BYTES

    def block(self, block: Block) -> Block:
        kept = []
        for step in map(self._updated, block):
            if isinstance(step, Map) and self._folds(step):
                workspace, buffer = Workspace(), step.output.buffer
                step.evaluate(workspace)
                self._constants[buffer] = View.of(buffer.name, workspace[View.whole(buffer)]).buffer
                self._room -= buffer.nbytes
            else:
                kept.append(step)
        return kept

    def _folds(self, step: Map) -> bool:
        buffer = step.output.buffer
        return (
            all(view.buffer.storage is Storage.CONSTANT for view in step.inputs)
            and any(view.buffer.size >= buffer.size for view in step.inputs)
            and buffer.storage is Storage.ARENA
            and buffer not in self._interface
            and (len(self._writers[buffer]), step.output.size) == (1, buffer.size)
            and buffer.nbytes <= self._room
        )

    def _updated(self, step: Step) -> Step:
        """The step, reading the new constants."""
        if not step.blocks and not any(view.buffer in self._constants for view in step.reads):
            return step
        return replace(step, **{field.name: self._field(getattr(step, field.name)) for field in fields(step)})

    def _field(self, value: Any) -> Any:
        match value:
            case View():
                return replace(value, buffer=self._constants.get(value.buffer, value.buffer))
            case Indexed():
                return replace(value, view=self._field(value.view), indices=self._field(value.indices))
            case [Step(), *_]:
                return self.block(list(value))
            case [View() | Indexed(), *_]:
                return list(map(self._field, value))
            case Mapping():
                return {key: self._field(item) for key, item in value.items()}
        return value


def lengthen_runs(program: Program) -> Program:
    """Repeats a short constant, such as a mean for each colour, so that whole vectors can take it."""
    return replace(program, body=[_lengthened(step) for step in program.body])


def _lengthened(step: Step) -> Step:
    if not isinstance(step, Map) or not step.output.size:
        return step
    inputs = list(map(_repeated, step.inputs))
    return step if all(map(operator.is_, inputs, step.inputs)) else replace(step, inputs=inputs)


def _repeated(view: View) -> View:
    if view.constant is None or view.is_dense or not view.strides[-1] or view.shape[-1] >= _LONG_ENOUGH:
        return view
    for first in reversed(range(len(view.shape))):
        if (length := math.prod(view.shape[first:])) >= _LONG_ENOUGH:
            break
    if length > _TOO_LONG or any(view.strides[axis] and view.shape[axis] > 1 for axis in range(first)):
        return view
    return View.of(view.buffer.name, view.constant[(0,) * first].copy())
