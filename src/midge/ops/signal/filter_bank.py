"""The signal ops that turn a spectrum into features: energy, bands, their root, noise, gain and log."""

import math

import numpy as np

from midge.dtypes import INDEX, INT16, INT32, UINT16, UINT32, UINT64
from midge.errors import ModelError
from midge.ir import Builder, Expr, Pointer, const, leading_zeros, maximum, minimum, select, setting, table
from midge.ops.common.flex_options import FlexOptions
from midge.ops.common.node import Node
from midge.ops.signal.operands import samples, signal_op
from midge.steps import Block, Fail, Map, Routine, Switch, View, fill

_GAIN_TABLE_SIZE = 125  # enough for a noise estimate of 32 bits
_SNR_BITS, _PCAN_BITS = 12, 6  # after the point


def energy(node: Node) -> Block:
    """TFLM leaves the bins outside the range as they were. Here they are zero."""
    x = samples(node, [INT16], rank=1)
    options, bins = FlexOptions(node, "end_index", "start_index"), x.view.size // 2
    end = options.integer("end_index", high=bins)
    start = options.integer("start_index", high=end)
    output = node.output((bins,), [UINT32]).view
    pairs = x.view.region([2 * start], (2 * (end - start),)).reshape(end - start, 2)
    return [
        fill(output, 0),
        Map(
            output.region([start], (end - start,)).reshape(end - start, 1),
            [pairs.region([0, part], (end - start, 1)) for part in (0, 1)],
            lambda re, im: _squared(re) + _squared(im),
        ),
    ]


def filter_bank(node: Node) -> Block:
    """Triangular bands. The bins under one band's rising side are under the next one's falling side."""
    x = samples(node, [UINT32], rank=1)
    roles = ("weights", "unweights", "first_bins", "first_weights", "widths")
    tables = {role: node.input(i, [INT16], role.replace("_", " "), rank=1) for i, role in enumerate(roles, 1)}
    shortest = min(tables[role].view.size for role in roles[2:])
    channels = FlexOptions(node, "num_channels").integer("num_channels", 1, shortest - 1)
    first_bins, first_weights, widths = (
        tables[role].constant()[: channels + 1].astype(int) for role in roles[2:]
    )
    for firsts, indexed in ((first_bins, x), *((first_weights, tables[role]) for role in roles[:2])):
        if np.any((widths > 0) & ((firsts < 0) | (firsts + widths > indexed.view.size))):
            raise ModelError(f"has a band that reaches outside its {indexed}. The file is damaged.")
    output = node.output((channels,), [UINT64])
    # Weights that are known not to be negative make for products of 32 bits by 32, not 64 by 64.
    known = [tables[role].view.constant for role in roles[:2]]
    dtype = UINT16 if all(each is not None and (each >= 0).all() for each in known) else INT16

    def body(b: Builder, output: Pointer, input: Pointer, **bands: Pointer) -> None:
        total, carried = b.mutable("total", const(0, UINT64)), b.mutable("carried", const(0, UINT64))
        with b.loop("band", setting("bands", channels + 1)) as band:
            first_bin = b.let("first_bin", bands["first_bins"][band].to(INDEX))
            first_weight = b.let("first_weight", bands["first_weights"][band].to(INDEX))
            b.assign(total, carried)
            b.assign(carried, const(0, UINT64))
            with b.loop("i", b.let("width", bands["widths"][band].to(INDEX))) as i:
                power = b.let("power", input[first_bin + i].to(UINT64))
                b.assign(total, total + power * bands["weights"][first_weight + i].to(dtype).to(UINT64))
                b.assign(carried, carried + power * bands["unweights"][first_weight + i].to(dtype).to(UINT64))
            with b.when(band > 0):
                b.store(output + (band - 1), total)

    inputs = {"input": x.view} | {role: value.view for role, value in tables.items()}
    return [Routine("filter_bank", body, inputs, {"output": output.view})]


def square_root(node: Node) -> Block:
    """Rounded to the nearest, but the root of a 32-bit number stays within 16 bits."""
    x, shift = samples(node, [UINT64], rank=1), node.input(1, [INT32], "shift", rank=0)
    output = node.output(x.shape, [UINT32])

    def body(b: Builder, output: Pointer, input: Pointer, shift: Pointer) -> None:
        with b.loop("i", setting("count", x.view.size)) as i:
            square = b.let("square", input[i])
            root = b.let("root", floor_of_root(b, square))
            largest = select((square >> 32).equals(0), const(0xFFFF, UINT32), UINT32.max)
            rounds_up = (square - _product(root, root) > root.to(UINT64)) & (root < largest)
            b.store(output + i, root + rounds_up.to(UINT32) >> shift[0].to(UINT32))

    status = View.new("status", INT32, ())
    roots = Routine("square_root", body, {"input": x.view, "shift": shift.view}, {"output": output.view})
    return [
        Map(status, [shift.view], lambda bits: bits >> 5),
        Switch(status, {0: []}, [Fail("was given a shift outside 0 to 31.")]),
        roots,
    ]


def floor_of_root(b: Builder, square: Expr) -> Expr:
    """Of a uint64, in four divisions of 32 bits.

    Newton's method finds the root of the upper word, and one step of long division the next 16 bits.
    Each comes out right or one too large.
    """
    zeros = b.let("zeros", leading_zeros(square | 1) & 62)
    shifted = b.let("shifted", (square | 1) << zeros)
    upper = b.let("upper", (shifted >> 32).to(UINT32))
    first = b.let("first", (upper >> 17) + 0x8000)
    for _ in range(3):
        first = b.let("first", first + upper / first >> 1)
    first = b.let("first", minimum(first, 0xFFFF))
    first = b.let("first", first - (first * first > upper).to(UINT32))
    second = ((upper - first * first << 15) + (shifted.to(UINT32) >> 17)) / first
    root = b.let("guess", (first << 16) + minimum(second, 0xFFFF) >> (zeros.to(UINT32) >> 1))
    return root - (_product(root, root) > square).to(UINT32)


def spectral_subtraction(node: Node) -> Block:
    """Takes away a running estimate of the noise. Even and odd channels each have their own pace."""
    x = samples(node, [UINT32], rank=1)
    options = FlexOptions(
        node,
        *("alternate_one_minus_smoothing", "alternate_smoothing", "clamping", "min_signal_remaining"),
        *("num_channels", "one_minus_smoothing", "smoothing", "smoothing_bits", "spectral_subtraction_bits"),
    )
    channels = setting("channels", options.integer("num_channels", x.view.size, x.view.size))
    new, old, odd_new, odd_old, least = (
        setting(name, options.integer(name), UINT32)
        for name in (
            *("smoothing", "one_minus_smoothing", "alternate_smoothing", "alternate_one_minus_smoothing"),
            "min_signal_remaining",
        )
    )
    extra_bits = setting("smoothing_bits", options.integer("smoothing_bits", high=31), UINT32)
    point = setting("fraction_bits", options.integer("spectral_subtraction_bits", high=63), UINT64)
    clamps = options.flag("clamping")

    def body(b: Builder, output: Pointer, noise: Pointer, estimate: Pointer, input: Pointer) -> None:
        with b.loop("i", channels) as i:
            odd, signal = b.let("odd", (i & 1).differs(0)), b.let("signal", input[i] << extra_bits)
            mixed = _product(signal, select(odd, odd_new, new))
            mixed += _product(estimate[i], select(odd, odd_old, old))
            smoothed = b.let("smoothed", (mixed >> point).to(UINT32))
            removed = b.let("removed", minimum(smoothed, signal))
            b.store(estimate + i, removed if clamps else smoothed)
            b.store(noise + i, estimate[i])
            floor = (_product(input[i], least) >> point).to(UINT32)
            b.store(output + i, maximum(signal - removed >> extra_bits, floor))

    outputs = {
        name: node.output(x.shape, [UINT32], index=i).view for i, name in enumerate(["output", "noise"])
    }
    state = {"estimate": node.state("noise", UINT32, x.shape)}
    return [Routine("spectral_subtraction", body, {"input": x.view}, outputs, state)]


def pcan(node: Node) -> Block:
    """Per-channel amplitude normalisation: a gain that follows the noise, then a soft knee."""
    x, noise = samples(node, [UINT32], rank=1), node.input(1, [UINT32], "noise estimate", rank=1)
    gains = node.input(2, [INT16], "gain table", rank=1)
    if noise.view.size < x.view.size:
        raise ModelError(f"has too few channels in its {noise}, for its {x}.")
    if gains.view.size < _GAIN_TABLE_SIZE:
        raise ModelError(f"needs {_GAIN_TABLE_SIZE} entries in its {gains}.")
    shift = setting("snr_shift", FlexOptions(node, "snr_shift").integer("snr_shift", high=63), UINT64)
    output = node.output(x.shape, [UINT32])

    def body(b: Builder, output: Pointer, input: Pointer, noise: Pointer, gains: Pointer) -> None:
        with b.loop("i", setting("count", x.view.size)) as i:
            gain = b.let("gain", _gain(b.let("level", noise[i]), gains))
            snr = b.let("snr", (_product(input[i], gain.to(UINT32)) >> shift).to(UINT32))
            curved = snr * snr >> 2 + 2 * _SNR_BITS - _PCAN_BITS
            straight = (snr >> _SNR_BITS - _PCAN_BITS) - (1 << _PCAN_BITS)
            b.store(output + i, select(snr < 2 << _SNR_BITS, curved, straight))

    inputs = {"input": x.view, "noise": noise.view, "gains": gains.view}
    return [Routine("pcan", body, inputs, {"output": output.view})]


def _gain(level: Expr, gains: Pointer) -> Expr:
    """The table has the gains for 0, 1 and 2, and from there a parabola for each octave."""
    octave, fraction = _octave_and_fraction(maximum(level, 2), 10)
    constant, linear, square = (gains[4 * octave - 2 + power].to(INT32) for power in range(3))
    rise = ((square * fraction >> 5) + linear * 32) * fraction
    return select(level <= 2, gains[minimum(level, 2)], (constant + (rise + (1 << 14) >> 15)).to(INT16))


def log(node: Node) -> Block:
    x = samples(node, [UINT32], rank=1)
    options = FlexOptions(node, "input_correction_bits", "output_scale")
    correction = setting("correction_bits", options.integer("input_correction_bits", high=31), UINT32)
    scale = setting("scale", options.integer("output_scale"), UINT32)
    # How far log2(1 + f) lies above f, in Q16, at the ends of 128 segments.
    ends = np.arange(129) / 128
    bulge = table("log_bulge", np.round((np.log2(1 + ends) - ends) * 2**16).astype(np.int16))

    def formula(value: Expr) -> Expr:
        octave, fraction = _octave_and_fraction(maximum(value << correction, 1), 16)
        before, after = (bulge[(fraction >> 9) + end].to(INT32) for end in (0, 1))
        # TFLM shifts by 16 where interpolation would shift by 9.
        log2 = (octave << 16) + fraction + before + ((after - before) * (fraction & 511) >> 16)
        natural = (log2.to(UINT64) * round(math.log(2) * 2**16) + 2**15 >> 16).to(UINT32)
        return minimum(natural * scale + 2**15 >> 16, INT16.max).to(INT16)

    return [Map(node.output(x.shape, [INT16]).view, [x.view], formula)]


def _octave_and_fraction(value: Expr, bits: int) -> tuple[Expr, Expr]:
    """The place of a positive uint32's highest one bit, and that many of the bits below it."""
    zeros = leading_zeros(value)
    return 31 - zeros.to(INT32), (value << zeros >> 31 - bits).to(INT32) & (1 << bits) - 1


def _squared(part: Expr) -> Expr:
    return (part.to(INT32) * part.to(INT32)).to(UINT32)


def _product(a: Expr, b: Expr) -> Expr:
    return a.to(UINT64) * b.to(UINT64)


OPS = {
    "CUSTOM:SignalEnergy": signal_op(energy, max_inputs=1),
    "CUSTOM:SignalFilterBank": signal_op(filter_bank, max_inputs=6),
    "CUSTOM:SignalFilterBankSquareRoot": signal_op(square_root, max_inputs=2),
    "CUSTOM:SignalFilterBankSpectralSubtraction": signal_op(spectral_subtraction, max_inputs=1),
    "CUSTOM:SignalPCAN": signal_op(pcan, max_inputs=3),
    "CUSTOM:SignalFilterBankLog": signal_op(log, max_inputs=1),
}
