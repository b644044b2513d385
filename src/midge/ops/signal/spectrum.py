"""RFFT2D, which `tf.signal.stft` becomes, and the ops that take its complex numbers apart.

A complex64 is held as the 64 bits of its two floats, so that every op that moves elements can move it.
"""

import math
from functools import partial

import numpy as np

from midge.dtypes import COMPLEX64, FLOAT32, INT32, UINT32, UINT64
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint import floats
from midge.ir import Expr, maximum, minimum, select
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import first_input
from midge.ops.common.indices import aligned, integers
from midge.ops.common.node import Node
from midge.ops.nn.weighted import packed
from midge.ops.signal.fft import MAX_LENGTH, ComplexFft, RealFft
from midge.steps import Block, Formula, Indexed, IndexedMap, Map, View, fill

_LEAST_LENGTH = 4  # of a RealFft. A shorter transform is every second or fourth bin of that one.


def rfft2d(node: Node) -> Block:
    """Over the last two axes, each cut or padded with zeros to its length."""
    x, lengths = first_input(node, [FLOAT32], ()), integers(node.input(1, [INT32], "lengths"))
    if len(x.shape) < 2 or len(lengths) != 2 or not x.view.size:
        raise ModelError(f"needs two lengths, and two axes and a sample for its {x}.")
    if not all(0 < length <= MAX_LENGTH and length.bit_count() == 1 for length in lengths):
        raise UnsupportedError(f"has the lengths {lengths}. Use powers of two, up to {MAX_LENGTH:,}.")
    (height, width), images = lengths, math.prod(x.shape[:-2])
    rows, bins = min(x.shape[-2], height), width // 2 + 1
    output = node.output((*x.shape[:-2], height, bins), [COMPLEX64]).view.reshape(images, height, bins)

    steps: Block = []
    used = x.view.reshape(images, *x.shape[-2:]).region((0, 0, 0), (images, rows, min(x.shape[-1], width)))
    length = max(width, _LEAST_LENGTH)
    spectra = View.new("spectra", FLOAT32, (images, rows, length + 2))
    signal = packed(used, steps)
    steps += RealFft(length, images * rows, FLOAT32, direction=-1).forward(signal, spectra)
    pairs = spectra.reshape(images, rows, length // 2 + 1, 2)
    pairs = pairs.along(2, range(0, length // 2 + 1, length // width))
    if height > 1:
        pairs = _down_the_columns(pairs, height, steps)
    return [*steps, Map(output, [pairs.at(3, 0), pairs.at(3, 1)], _complex)]


def _down_the_columns(pairs: View, height: int, steps: Block) -> View:
    """Transforms each column of [image, row, bin, part], by way of a buffer in which it is dense."""
    images, rows, bins, _ = pairs.shape
    fft = ComplexFft(height, images * bins, FLOAT32, direction=-1)
    columns = View.new("columns", FLOAT32, (images, bins, 2 * height))
    result = columns.reshape(images, bins, height, 2).transpose(0, 2, 1, 3)
    places = aligned(View.of("places", fft.places[:rows].astype(np.int32)), 1, 4)
    scattered = Indexed(result.at(1, 0).expanded(1, rows), [places], (2,))
    steps += [fill(columns, 0), IndexedMap(scattered, [Indexed(pairs)]), *fft.passes(columns)]
    return result


def _complex(real: Expr, imaginary: Expr) -> Expr:
    return real.bits_as(UINT32).to(UINT64) | imaginary.bits_as(UINT32).to(UINT64) << 32


def _real(z: Expr) -> Expr:
    return z.to(UINT32).bits_as(FLOAT32)


def _imaginary(z: Expr) -> Expr:
    return _real(z >> 32)


def _magnitude(z: Expr) -> Expr:
    """|z|, worked out from the ratio of its parts, since their squares could overflow or vanish."""
    a, b = floats.absolute(_real(z)), floats.absolute(_imaginary(z))
    larger = maximum(a, b)
    ratio = minimum(a, b) / larger
    return select((a + b > 0) & (larger < math.inf), larger * floats.sqrt(1 + ratio * ratio), a + b)


def _of_complex(formula: Formula, node: Node) -> Block:
    z = first_input(node, [COMPLEX64], ())
    return [Map(node.output(z.shape, [FLOAT32]).view, [z.view], formula)]


OPS = {
    "RFFT2D": OpDef(rfft2d, in_tflm=False),
    "REAL": OpDef(partial(_of_complex, _real), in_tflm=False),
    "IMAG": OpDef(partial(_of_complex, _imaginary), in_tflm=False),
    "COMPLEX_ABS": OpDef(partial(_of_complex, _magnitude), in_tflm=False),
}
