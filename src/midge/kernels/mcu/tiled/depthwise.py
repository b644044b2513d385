"""int8 depthwise convolution, a group of channels at a time, with no work on the padding.

Each output row is cut into runs of pixels whose windows have the same columns inside the image. A run is
one call of a subroutine that has those columns unrolled. Every class of core shares this plan, and brings
its own `DepthwiseMicrokernel`. One that takes columns in pairs has a subroutine for each count of rows too.

Weights:  [group][row][column][lane]
Records:  [group][the biases, then whatever the microkernel needs to finish]
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INDEX, INT8, INT32, Array, DType
from midge.fixedpoint.formulas import Clamp
from midge.ir import Builder, Expr, Memory, Pointer, const, setting, table, variable
from midge.ir.assembly import Assembly, settled
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.loops import operands
from midge.kernels.common.nibbles import stored_weights
from midge.kernels.common.window import TapRange
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.tiled.epilogue import (
    INT8_BOUNDS,
    RequantizeTable,
    apply_narrow_clamp,
    quantized_convolution,
)
from midge.steps import Conv, Window, WindowAxis

_WIDEST_WINDOW = 32
_MOST_UNROLLED = 64  # taps, over all of a layer's subroutines

# A subroutine's arguments. The first four come in r0 to r3 on Arm, and the others on the stack.
ARGUMENTS = (
    *("input", "weights", "column_stride", "row_stride"),
    *("records", "output", "channels", "rows", "to_next_group", "to_next_weights"),
    *("pixels", "to_next_pixel", "zero_point"),
)


@dataclass(frozen=True, order=True)
class Taps:
    """The taps inside the image that a subroutine is written out for."""

    count: int  # of each row
    columns: int  # of the whole window, as are its rows
    window_rows: int
    first: int = 0  # column. Unless weights are in pairs, their pointer starts there and this is 0
    rows: int | None = None  # None for a loop over any count of them

    def place(self, column: int, lane: int, lanes: int) -> int:
        """Of a weight in its row, where two columns are interleaved if the rows are written out too."""
        if self.rows is None or (column == self.columns - 1 and column % 2 == 0):
            return column * lanes + lane
        return (column & -2) * lanes + 2 * lane + column % 2


def variants(window: Window, in_pairs: bool) -> list[Taps]:
    rows, columns = window
    spans = set(zip(*(each.tolist() for each in columns.taps_inside()), strict=True))
    if not in_pairs:
        return sorted({Taps(count, columns.size, rows.size) for _, count in spans})
    heights = set(rows.taps_inside()[1].tolist())
    return sorted(Taps(n, columns.size, rows.size, first, height) for first, n in spans for height in heights)


@dataclass(frozen=True)
class DepthwiseMicrokernel:
    name: str
    order: Sequence[int]  # the channel of each lane, within its group
    records: Array  # [group][word]
    finish: Callable[[Expr, Pointer, int], Expr]  # given a lane's sum, the group's record and the lane
    weight_type: DType = INT8
    weight_factor: int = 1
    in_pairs: bool = False  # it takes two columns at a time, and has the rows written out
    assembly: Callable[[Taps], Assembly | None] = lambda taps: None
    bounds: Clamp = INT8_BOUNDS  # to which it saturates. Their type is that of the inputs too


def depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise:
        return None
    layer = depthwise_layer(step)
    return depthwise_kernel(
        step, layer, scalar_microkernel(layer, range(math.gcd(layer.outputs, target.tile[1])))
    )


def depthwise_layer(step: Conv, lanes: int = 1) -> Convolution:
    layer = quantized_convolution(step)
    if layer.outputs != layer.inputs:
        raise Declined("its depth multiplier is not 1")
    if layer.outputs % lanes:
        raise Declined(f"its channels are not a multiple of {lanes}")
    columns = layer.window.columns
    if columns.size > _WIDEST_WINDOW or sum(set(_runs(columns)[:, 3])) > _MOST_UNROLLED:
        raise Declined("its window is too wide to unroll")
    return layer


def scalar_microkernel(
    layer: Convolution, order: Sequence[int], doubles_weights: bool = False
) -> DepthwiseMicrokernel:
    """The microkernel in plain C. After a group's biases come each channel's requantizing constants."""
    records, lanes = RequantizeTable.of(layer, layer.bias), len(order)
    if records is None:
        raise Declined("its scales or its sums are outside the range of the fused formula")
    groups = records.values.reshape(-1, lanes, 4)
    biases = groups[..., 0] if doubles_weights else groups[..., 0] >> 1

    def finish(total: Expr, record: Pointer, lane: int) -> Expr:
        constants = (record[lanes + 3 * order[lane] + field] for field in range(3))
        return records.output(total if doubles_weights else total * 2, *constants)

    values = np.concatenate([biases[:, order], groups[..., 1:].reshape(len(groups), -1)], axis=1)
    return DepthwiseMicrokernel(f"{lanes}{'_signed' * records.is_signed}", order, values, finish)


def depthwise_kernel(step: Conv, layer: Convolution, microkernel: DepthwiseMicrokernel) -> Kernel:
    lanes, (rows, columns) = len(microkernel.order), layer.window
    by_tap = layer.filters.reshape(-1, lanes, layer.depth)[:, microkernel.order].swapaxes(1, 2)
    subroutines = variants(layer.window, microkernel.in_pairs)
    places = [
        subroutines[0].place(column, lane, lanes) for column in range(columns.size) for lane in range(lanes)
    ]
    by_tap = by_tap.reshape(-1, len(places))[:, np.argsort(places)]
    records, runs = table("records", microkernel.records), _runs(columns)

    k = KernelBuilder("depthwise")
    output, source = operands(k, step.output, [step.input])
    weights = stored_weights(k, step, by_tap, microkernel.weight_type, microkernel.weight_factor)
    channels, width = setting("channels", layer.outputs), setting("input_width", columns.input)
    height, pixel_stride = setting("output_height", rows.output), setting("stride_x", columns.stride)
    dilation, run_table = setting("dilation_x", columns.dilation), table("runs", runs)
    images = layer.batch if layer.batch == 1 else setting("batch", layer.batch)
    with k.loop("image", images) as image, k.loop("y", height) as y:
        rows_inside = TapRange.at(k, y, rows, "y", "height")
        top = k.let(
            "top", image * rows_inside.extent + rows_inside.origin + rows_inside.first * rows_inside.dilation
        )
        row_stride = k.let("row_stride", rows_inside.dilation * width * channels)
        with k.loop("run", setting("run_count", len(runs))) as run:
            x, count, first, taps = (
                k.let(name, run_table[run * 4 + i].to(INDEX)) for i, name in enumerate(_RUN)
            )
            left = x * pixel_stride + first * dilation - setting("padding_x", columns.padding)
            skipped = 0 if microkernel.in_pairs else first
            arguments: dict[str, Pointer | Expr] = {
                "input": k.point("corner", source + (top * width + left) * channels),
                "weights": k.point("taps", weights + (rows_inside.first * columns.size + skipped) * lanes),
                "column_stride": dilation * channels,
                "row_stride": row_stride,
                "records": records,
                "output": k.point(
                    "to",
                    output + ((image * height + y) * setting("output_width", columns.output) + x) * channels,
                ),
                "channels": channels,
                "rows": rows_inside.count,
                "to_next_group": lanes - rows_inside.count * row_stride,
                "to_next_weights": (rows_inside.size - rows_inside.count) * (columns.size * lanes),
                "pixels": count,
                "to_next_pixel": (pixel_stride - 1) * channels,
                "zero_point": setting("input_zero_point", layer.zero_point, INT32),
            }
            for each in subroutines:
                applies = taps.equals(each.count)
                if each.rows is not None:
                    applies = applies & first.equals(each.first) & rows_inside.count.equals(each.rows)
                with k.when(applies):
                    k.call(_run(microkernel, each), *map(arguments.__getitem__, ARGUMENTS))
    apply_narrow_clamp(k, layer, output, microkernel.bounds)
    return k.finish()


_RUN = ("x", "count", "first_tap", "tap_count")


def _runs(columns: WindowAxis) -> Array:
    runs, x = [], 0
    for taps, group in itertools.groupby(zip(*columns.taps_inside(), strict=True)):
        runs.append((x, len(list(group)), *taps))
        x += runs[-1][1]
    return np.array(runs, np.int32)


def _run(microkernel: DepthwiseMicrokernel, taps: Taps) -> Subroutine:
    dtype = microkernel.bounds.dtype
    types = {"input": dtype, "weights": microkernel.weight_type, "records": INT32, "output": dtype}
    memories = {name: Memory(name, dtype, writable=name == "output") for name, dtype in types.items()}
    number = {name: variable(name, INDEX) for name in ARGUMENTS if name not in types}
    source, weights, records, output = map(Pointer.at, memories.values())
    b, lanes = Builder(), len(microkernel.order)
    at = b.mutable("at", const(0, INDEX))
    with b.loop("pixel", number["pixels"]) as pixel:
        weight_at, record_at = (b.mutable(name, const(0, INDEX)) for name in ("weight_at", "record_at"))
        with b.loop("channel", number["channels"], step=lanes) as channel:
            record = b.point("record", records + record_at)
            totals = [b.mutable("total", record[lane]) for lane in range(lanes)]
            with b.loop("row", number["rows"]):
                for tap in range(taps.count):
                    x = b.point("x", source + (at + number["column_stride"] * tap))
                    w = b.point("w", weights + weight_at)
                    for lane, total in enumerate(totals):
                        value = x[microkernel.order[lane]].to(INT32) - number["zero_point"].to(INT32)
                        weight = w[taps.place(taps.first + tap, lane, lanes)].to(INT32)
                        b.assign(total, settled(total + value * weight))
                b.assign(at, at + number["row_stride"])
                b.assign(weight_at, weight_at + taps.columns * lanes)
            to = b.point("to", output + (pixel * number["channels"] + channel))
            for lane, total in enumerate(totals):
                b.store(to + microkernel.order[lane], microkernel.finish(total, record, lane).to(dtype))
            b.assign(at, at + number["to_next_group"])
            b.assign(weight_at, weight_at + number["to_next_weights"])
            b.assign(record_at, record_at + microkernel.records.shape[1])
        b.assign(at, at + number["to_next_pixel"])
    rows = f"_from_{taps.first}_by_{taps.rows}_of_{taps.window_rows}" * (taps.rows is not None)
    return Subroutine(
        f"depthwise_{microkernel.name}_{taps.count}_of_{taps.columns}{rows}",
        f"Pixels that have {taps.count} of a window's {taps.columns} columns inside the image.",
        [(memories | number)[name] for name in ARGUMENTS],
        b.body,
        microkernel.assembly(taps),
    )
