"""MidgeLogBands, midge's own op: from a spectrum to the logarithm of each of its mel bands.

    output = clamp(log2(sum(weight * |bin| ** power) + offset) + bias, least, most)

Each band has a run of bins, and its weights follow those of the band before. An int32 spectrum takes Q15
weights and gives Q9. TFLM's filter bank cannot stand in: it takes the 16-bit FFT, which spans too few
decibels for a logarithm, and triangles of one shape only.
"""

import math

import numpy as np

from midge.dtypes import FLOAT32, INDEX, INT16, INT32, INT64, UINT32, UINT64
from midge.errors import ModelError
from midge.fixedpoint import floats
from midge.ir import Builder, Expr, Pointer, clamp, const, leading_zeros, select, setting, table
from midge.ops.common.definition import OpDef
from midge.ops.common.flex_options import FlexOptions
from midge.ops.common.formulas import first_input
from midge.ops.common.node import Node
from midge.ops.signal.filter_bank import floor_of_root
from midge.ops.signal.operands import samples
from midge.steps import Block, Formula, Map, Routine, View

KIND = "CUSTOM:MidgeLogBands"
WEIGHT_BITS, LOG_BITS = 15, 9  # after the point, in the integer form


def log_bands(node: Node) -> Block:
    x = samples(node, [first_input(node, (FLOAT32, INT32), tflm=()).dtype], rank=1)
    is_float, options = x.dtype is FLOAT32, FlexOptions(node)
    weights = node.input(1, [FLOAT32 if is_float else INT16], "weights", rank=1)
    starts, counts = node.input(2, [INT16], "first bins", rank=1), node.input(3, [INT16], "widths", rank=1)
    firsts, widths = starts.constant().astype(int), counts.constant().astype(int)
    if not (
        firsts.size == widths.size
        and 0 < widths.sum() == weights.view.size
        and min(firsts.min(), widths.min()) >= 0
        and 2 * (firsts + widths).max() <= x.view.size
    ):
        raise ModelError(f"has bands that do not fit its {x}, or its {weights}. The file is damaged.")
    output = node.output(firsts.shape, [FLOAT32 if is_float else INT16])
    is_squared, bins = options.integer("power", 1, 2) == 2, int((firsts + widths).max())
    levels = View.new("levels", FLOAT32 if is_float else UINT64 if is_squared else UINT32, (bins,))
    sums = View.new("sums", FLOAT32 if is_float else UINT64, firsts.shape)

    def measure(b: Builder, levels: Pointer, input: Pointer) -> None:
        with b.loop("i", setting("bins", bins)) as i:
            re, im = (
                b.let(name, input[2 * i + part].to(FLOAT32 if is_float else INT64))
                for part, name in enumerate(("re", "im"))
            )
            power = b.let("power", (re * re).to(sums.dtype) + (im * im).to(sums.dtype))
            if not is_squared:
                power = floats.sqrt(power) if is_float else floor_of_root(b, power)
            b.store(levels + i, power)

    def weigh(b: Builder, sums: Pointer, levels: Pointer, **bands: Pointer) -> None:
        at = b.mutable("at", const(0, INDEX))
        with b.loop("band", setting("bands", firsts.size)) as band:
            first = b.let("first", bands["firsts"][band].to(INDEX))
            width = b.let("width", bands["widths"][band].to(INDEX))
            total = b.mutable("total", const(0, sums.memory.dtype))
            with b.loop("i", width) as i:
                b.assign(total, total + _weighted(levels[first + i], bands["weights"][at + i]))
            b.store(sums + band, total)
            b.assign(at, at + width)

    bands = {"weights": weights.view, "firsts": starts.view, "widths": counts.view}
    return [
        Routine("bin_levels", measure, {"input": x.view}, {"levels": levels}),
        Routine("band_sums", weigh, {"levels": levels, **bands}, {"sums": sums}),
        Map(output.view, [sums], _float_log(options) if is_float else _fixed_log(options, is_squared)),
    ]


def _weighted(level: Expr, weight: Expr) -> Expr:
    """A magnitude keeps the product's bits after the point. A square has no room for them."""
    if level.dtype is FLOAT32:
        return level * weight
    factor: Expr = (weight & INT16.max).to(UINT32)
    if level.dtype is UINT32:
        return level.to(UINT64) * factor.to(UINT64)
    low_part: Expr = (level.to(UINT32) & INT16.max) * factor >> WEIGHT_BITS
    return (level >> WEIGHT_BITS) * factor.to(UINT64) + low_part.to(UINT64)


def _float_log(options: FlexOptions) -> Formula:
    """In float32 throughout. LOG works in float64, which a microcontroller's FPU lacks."""
    offset, bias, least, most = (
        setting(name, options.real(name), FLOAT32) for name in ("offset", "bias", "least", "most")
    )

    def formula(total: Expr) -> Expr:
        bits = (total + offset).bits_as(INT32)
        exponent = bits - 0x3F3504F3 >> 23  # the bits of sqrt(1/2), which centres the rest on 1
        rest = (bits - (exponent << 23)).bits_as(FLOAT32)
        ratio = (rest - 1) / (rest + 1)
        series = floats.polynomial(ratio * ratio, [2 / math.log(2) / order for order in (1, 3, 5, 7)])
        return clamp(series * ratio + exponent.to(FLOAT32) + bias, least, most)

    return formula


def _fixed_log(options: FlexOptions, is_squared: bool) -> Formula:
    point = 0 if is_squared else WEIGHT_BITS
    offset = setting("offset", round(np.clip(options.real("offset") * 2**point, 0, 2**62)), UINT64)
    bias = setting("bias", round(np.clip(options.real("bias") - point, -256, 256) * 2**16), INT32)
    least, most = (
        setting(name, round(np.clip(options.real(name) * 2**LOG_BITS, INT16.min, INT16.max)), INT32)
        for name in ("least", "most")
    )
    # log2(1 + f) in Q16, at the ends of 32 segments.
    curve = table("log2", np.round(np.log2(1 + np.arange(33) / 32) * 2**16).astype(np.int32))

    def formula(total: Expr) -> Expr:
        value = total + offset
        zeros = leading_zeros(value | 1)
        fraction = (value << zeros >> 47).to(INT32) & 0xFFFF
        before, after = (curve[(fraction >> 11) + end] for end in (0, 1))
        log2 = (63 - zeros.to(INT32) << 16) + before + ((after - before) * (fraction & 2047) >> 11)
        rounded = log2 + bias + (1 << 15 - LOG_BITS) >> 16 - LOG_BITS
        return select(value.equals(0), least, clamp(rounded, least, most)).to(INT16)

    return formula


OPS = {KIND: OpDef(log_bands, max_inputs=4, in_tflm=False)}
