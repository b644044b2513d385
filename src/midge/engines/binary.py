"""A compiled model as plain data: all that the native engine needs, and what the disk cache keeps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from midge.compiler import Compiled, Keep
from midge.dtypes import Array, DType, Shape
from midge.emit.llvm import print_module
from midge.engines import jit
from midge.graph import Tensor
from midge.passes import samples_worth_joining
from midge.steps import View
from midge.steps.foreign import Host

_WORK_WORTH_COMPILING, _WORK_OF_A_CALL = 2**30, 2**11


@dataclass(frozen=True)
class Place:
    dtype: str  # NumPy's
    shape: Shape
    offset: int  # in bytes
    constant: Array | None = None  # then it is not in the arena
    stride: int = 0  # if it is in a ring

    def within(self, arena: Array, turn: int = 0) -> Array:
        if self.constant is not None:
            return self.constant
        return np.ndarray(self.shape, self.dtype, arena.data, self.offset + turn * self.stride)


@dataclass(frozen=True)
class Places:
    scratch_bytes: int
    arena_bytes: int
    alignment: int
    inputs: list[Place]
    outputs: list[Place]
    state: dict[str, Place]
    tensors: dict[int, Place]  # by index, the main subgraph's variables, or all of its tensors
    turn: Place | None  # of the rings

    @classmethod
    def of(cls, compiled: Compiled) -> Places:
        program, layout = compiled.program, compiled.layout

        def place(view: View, dtype: DType) -> Place:
            name = dtype.numpy.str
            if view.constant is not None:
                return Place(name, view.shape, 0, view.constant.view(name))
            assert view.is_dense
            offset = layout.offsets[view.buffer] + view.offset * dtype.size if view.size else 0
            return Place(name, view.shape, offset, stride=layout.stride_of(view))

        def of_tensor(tensor: Tensor) -> Place:
            return place(program.tensors[tensor], tensor.dtype)

        kept = [
            tensor
            for tensor in program.tensors
            if compiled.options.keep is Keep.TENSORS or tensor.is_variable
        ]
        return cls(
            layout.scratch_bytes,
            layout.arena_bytes,
            compiled.target.alignment,
            list(map(of_tensor, program.main.inputs)),
            list(map(of_tensor, program.main.outputs)),
            {name: place(view, view.dtype) for name, view in program.state.items()},
            {tensor.index: of_tensor(tensor) for tensor in kept},
            place(program.rings.turn, program.rings.turn.dtype) if program.rings else None,
        )


class Joining(NamedTuple):
    """When a second compilation, for several samples at once, repays its time."""

    samples: int  # at once
    after: int  # so many samples in batches

    @classmethod
    def of(cls, compiled: Compiled) -> Joining | None:
        samples = samples_worth_joining(compiled.program, compiled.layout.arena_bytes)
        if samples == 1 or compiled.options.keep is Keep.TENSORS:
            return None
        work = sum(step.work for step in compiled.program.body) + _WORK_OF_A_CALL
        return cls(samples, _WORK_WORTH_COMPILING // work)


@dataclass(frozen=True)
class Binary:
    objects: list[bytes]  # files of machine code
    constants: Array  # bytes
    places: Places
    failures: dict[int, str]  # by their status
    hosts: dict[int, Host]  # by where in the constants the address of their callback goes
    threads: int  # that its layers are cut for
    samples: int  # that an invoke takes
    joining: Joining | None

    @classmethod
    def of(cls, compiled: Compiled, triple: str | None = None) -> Binary:
        """Compiles to machine code: for this machine, unless `triple` names another."""
        target, cpu = compiled.target, "generic" if triple else jit.host_cpu()
        module = print_module(
            [compiled.reset, compiled.invoke], target, cpu, 1 if triple else jit.core_count()
        )
        constants = np.zeros(module.constant_bytes, np.uint8)
        for memory, offset in module.constants.items():
            assert memory.data is not None
            constants[offset : offset + memory.data.nbytes] = memory.data.view(np.uint8)
        hosts = {offset: compiled.hosts[status] for status, offset in module.callouts.items()}
        threads = target.threads if module.shares_layers else 1
        objects = jit.compile_objects(module.units, target.features, triple)
        places, samples = Places.of(compiled), compiled.options.samples
        return cls(
            objects, constants, places, compiled.failures, hosts, threads, samples, Joining.of(compiled)
        )
