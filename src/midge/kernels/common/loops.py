"""Loops over strided views."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from midge.dtypes import Shape
from midge.ir import Builder, Expr, Pointer, minimum, setting, splat
from midge.kernels.kernel import KernelBuilder
from midge.steps import Reduce, View


@dataclass(frozen=True)
class Axis:
    extent: int
    strides: Shape  # one for each view


def merged_axes(shape: Shape, views: Sequence[View]) -> list[Axis]:
    """The fewest loops that visit the views in row-major order, the outermost first."""
    axes: list[Axis] = []
    for index, extent in enumerate(shape):
        strides = tuple(view.strides[index] for view in views)
        if axes and axes[-1].strides == tuple(extent * stride for stride in strides):
            axes[-1] = Axis(axes[-1].extent * extent, strides)
        elif extent != 1:
            axes.append(Axis(extent, strides))
    return axes


def operands(k: KernelBuilder, output: View, inputs: Sequence[View]) -> list[Pointer]:
    """Parameters for the output and then the inputs."""
    names = ["input"] if len(inputs) == 1 else [f"input{index}" for index in range(len(inputs))]
    return [k.write("output", output), *map(k.read, names, inputs)]


@contextmanager
def nest(
    b: Builder, axes: Sequence[Axis], pointers: Sequence[Pointer], counter: str = "i"
) -> Iterator[list[Pointer]]:
    """A loop for each axis. Gives the pointers, moved to the element at hand."""
    moved = list(pointers)
    with ExitStack() as loops:
        for depth, axis in enumerate(axes):
            name = counter if len(axes) == 1 else f"{counter}{depth}"
            index = loops.enter_context(b.loop(name, setting(f"{name}_count", axis.extent)))
            for slot, stride in enumerate(axis.strides):
                step = (
                    stride
                    if stride in (0, 1)
                    else setting(f"{moved[slot].memory.name}_{name}_stride", stride)
                )
                moved[slot] += index * step
        yield moved


@contextmanager
def tiles(b: Builder, name: str, extent: int, size: int) -> Iterator[Expr]:
    """Cover range(extent) with whole tiles, and give the start of each.

    The last is moved back to overlap the one before. That saves all code for tails, but the body
    must be safe to repeat.
    """
    assert 0 < size <= extent
    with b.loop(name, extent, step=size) as start:
        yield tile_start(b, start, extent, size)


def tile_start(b: Builder, start: Expr, extent: int, size: int) -> Expr:
    return b.let("start", minimum(start, extent - size)) if extent % size else start


def power_of_two_within(count: int) -> int:
    return 1 << count.bit_length() - 1


def load_lanes(pointer: Pointer, stride: int, lanes: int) -> Expr:
    """Consecutive elements, or for a stride of 0 the same one in each lane."""
    return pointer.load(lanes) if stride else splat(pointer[0], lanes)


def reduction_axes(step: Reduce) -> list[Axis]:
    """The output's stride comes first in each axis. It is 0 in those that are reduced."""
    return merged_axes(step.shape, [step.output.broadcast(step.shape), *step.inputs])


def kept_and_reduced(axes: list[Axis]) -> tuple[list[Axis], list[Axis]]:
    return [axis for axis in axes if axis.strides[0]], [axis for axis in axes if not axis.strides[0]]
