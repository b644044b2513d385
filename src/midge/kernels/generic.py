"""A scalar kernel for each form of step, which takes one element at a time in TFLM's order.

Every target falls back to these. Sizes are settings, so in C one function serves many layers.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from midge.dtypes import INDEX, INT32, UINT8
from midge.fixedpoint.formulas import Centre
from midge.ir import Builder, Expr, Pointer, const, setting, table
from midge.ir.confine import kept_within
from midge.kernels.common.loops import kept_and_reduced, merged_axes, nest, operands, reduction_axes
from midge.kernels.common.nibbles import PackedFilters, has_nibbles
from midge.kernels.common.window import each_pixel
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Conv, IndexedMap, Map, Pad, Pool, Reduce, Routine, Scan

MapLoops: TypeAlias = Callable[[Builder, Map, Sequence[Pointer], str], None]


def map_loops(b: Builder, step: Map, pointers: Sequence[Pointer], counter: str = "i") -> None:
    axes = merged_axes(step.output.shape, [step.output, *step.inputs])
    last = axes[-1:] if step.output.size else []
    with nest(b, axes[: len(axes) - len(last)], pointers, f"{counter}_outer") as rows:
        # What is the same along a row is read once, so that compilers work out what follows from it once.
        strides = last[0].strides[1:] if last else [0] * len(step.inputs)
        same = [
            None if stride else b.let("value", row[0]) for stride, row in zip(strides, rows[1:], strict=True)
        ]
        with nest(b, last, rows, counter) as (output, *inputs):
            pairs = zip(same, inputs, strict=True)
            b.store(
                output,
                step.formula(*(b.let("value", x[0]) if known is None else known for known, x in pairs)),
            )


def elementwise(step: Map, name: str = "elementwise") -> Kernel:
    k = KernelBuilder(name)
    map_loops(k, step, operands(k, step.output, step.inputs))
    return k.finish()


def pad(step: Pad, loops: MapLoops = map_loops) -> Kernel:
    k = KernelBuilder("pad")
    output, source = operands(k, step.output, [step.input])
    background, inside = step.as_maps()
    loops(k, background, [output], "fill")
    if step.input.size:
        loops(k, inside, [output + setting("start", inside.output.offset - step.output.offset), source], "i")
    return k.finish()


def indexed(step: IndexedMap, loops: MapLoops = map_loops) -> Kernel:
    k, indices, views = KernelBuilder("indexed"), step.indices, [each.view for each in step.operands]
    bases = operands(k, step.output.reach, [each.reach for each in step.inputs])
    lists = [k.read(f"indices{number}", index) for number, index in enumerate(indices)]
    depth = max(
        (axis + 1 for index in indices for axis, stride in enumerate(index.strides) if stride), default=0
    )
    output, *inputs = (
        replace(view, shape=view.shape[depth:], strides=view.strides[depth:]) for view in views
    )
    with nest(k, merged_axes(views[0].shape[:depth], views + indices), bases + lists, "row") as pointers:
        values = [k.let("index", pointer[0].to(INDEX)) for pointer in pointers[len(bases) :]]
        starts = []
        for each, row, pointer in zip(step.operands, [output, *inputs], pointers, strict=False):
            name = pointer.memory.name
            pointer += setting(f"{name}_start", each.view.offset)
            for number, (index, stride) in enumerate(zip(each.indices, each.strides, strict=True)):
                pointer += values[indices.index(index)] * setting(f"{name}_step{number}", stride)
            if any(index.constant is None for index in each.indices):  # saves a clamp at each element
                low, high = row.ends
                pointer = replace(
                    pointer, offset=kept_within(pointer.offset, -low, row.buffer.size - 1 - high)
                )
            starts.append(k.point(f"{name}_row", pointer))
        loops(k, Map(output, inputs, step.formula), starts, "i")
    return k.finish()


def product(step: Conv, x: Expr, weight: Expr) -> Expr:
    if step.accumulator.is_float:
        return x * weight
    may_get_one = step.is_updatable and (step.input.dtype is UINT8 or step.weights.constant is None)
    if step.weights_zero_point or may_get_one:
        weight = Centre(step.weights_zero_point, "weights")(weight)
    x = Centre(step.input_zero_point)(x)
    return (x * weight.to(x.dtype)).to(step.accumulator)


class _Filters:
    def __init__(self, k: KernelBuilder, step: Conv) -> None:
        self._weights = k.read("weights", step.weights)
        self._filter_stride = setting("filter_stride", step.weights.strides[0])
        self._tap_stride = setting("tap_stride", step.weights.strides[2])

    @contextmanager
    def each(
        self, b: Builder, channel: Expr, tap: Expr, depth: Expr | int
    ) -> Iterator[list[tuple[Expr, Expr]]]:
        """Loops over a tap's weights, and gives those of a turn with their indices."""
        start = b.point("filter", self._weights + (channel * self._filter_stride + tap * self._tap_stride))
        with b.loop("i", depth) as i:
            yield [(i, start[i])]


def convolution(step: Conv, packs: bool = False) -> Kernel:
    """If it `packs`, int4 weights stay two to a byte."""
    k = KernelBuilder("depthwise" if step.is_depthwise else "convolve")
    output, source = operands(k, step.output, [step.input])
    weights = PackedFilters(step) if packs and has_nibbles(step) else _Filters(k, step)
    bias = k.read("bias", step.bias) if step.bias else None
    inputs, outputs = (
        setting("input_channels", step.input.shape[3]),
        setting("output_channels", step.output.shape[3]),
    )
    depth = 1 if step.is_depthwise else setting("group_inputs", step.group_inputs)
    with each_pixel(k, step.input.shape[0], step.window) as pixel, k.loop("channel", outputs) as channel:
        group = const(0, channel.dtype)
        if step.groups > 1:
            group = k.let("group", channel / setting("group_outputs", step.group_outputs))
        total = k.mutable("total", const(0, step.accumulator))
        with pixel.each_tap(k) as (tap, at):
            x = k.point("values", source + (at * inputs + group * depth))
            with weights.each(k, channel, tap, depth) as reads:
                for i, weight in reads:
                    if step.widening:
                        weight = step.widening(weight, channel, tap * depth + i, step.depth)
                    k.assign(total, total + product(step, x[i], weight))
        biased = total if bias is None else total + bias[channel]
        result = step.epilogue(biased, lambda name, values: table(name, values)[channel])
        k.store(output + (pixel.index * outputs + channel), result)
    return k.finish()


def reduce(step: Reduce) -> Kernel:
    k = KernelBuilder("reduce")
    kept, reduced = kept_and_reduced(reduction_axes(step))
    with nest(k, kept, operands(k, step.output, step.inputs)) as row:
        total = k.mutable("total", step.combine.start(step.accumulator))
        with nest(k, reduced, row, "j") as (_, *inputs):
            k.assign(total, step.combine(total, step.term(*(pointer[0] for pointer in inputs))))
        k.store(row[0], step.finish(total))
    return k.finish()


def pool(step: Pool) -> Kernel:
    k = KernelBuilder("pool")
    output, source = operands(k, step.output, [step.input])
    channels = setting("channels", step.input.shape[3])
    with each_pixel(k, step.input.shape[0], step.window) as pixel, k.loop("channel", channels) as channel:
        total = k.mutable("total", step.combine.start(step.accumulator))
        with pixel.each_tap(k) as (_, at):
            k.assign(total, step.combine(total, source[at * channels + channel].to(step.accumulator)))
        k.store(output + (pixel.index * channels + channel), step.finish(total, pixel.tap_count.to(INT32)))
    return k.finish()


def scan(step: Scan) -> Kernel:
    k = KernelBuilder("scan")
    output, source = operands(k, step.output, [step.input])
    outer, length, inner = map(setting, ("outer", "length", "inner"), step.input.shape)
    with k.loop("row", outer) as row, k.loop("column", inner) as column:
        total = k.mutable("total", const(0, step.accumulator))
        with k.loop("i", length) as i:
            at = k.let("at", (row * length + (length - 1 - i if step.reverse else i)) * inner + column)
            following = k.let("following", total + step.term(source[at]))
            k.store(output + at, step.finish(total if step.exclusive else following))
            k.assign(total, following)
    return k.finish()


def routine(step: Routine) -> Kernel:
    k = KernelBuilder(step.name)
    pointers = {
        name: (k.read if name in step.inputs else k.write)(name, view) for name, view in step.views.items()
    }
    step.body(k, **pointers)
    return k.finish()


KERNELS: dict[type, Callable[[Any], Kernel]] = {
    IndexedMap: indexed,
    Map: elementwise,
    Pad: pad,
    Pool: pool,
    Reduce: reduce,
    Routine: routine,
    Scan: scan,
}
