"""Small models as expressions. A sketch is a function that adds a tensor, or several, to a builder."""

import numpy as np

from midge import GraphBuilder


def fed(shape, dtype="float32", quantization=None):
    return lambda b: b.input(shape, dtype, quantization)


def held(values, dtype, quantization=None):
    return lambda b: b.constant(values, dtype, quantization)


def ones(shape, dtype="float32", quantization=None):
    return held(np.ones(shape), dtype, quantization)


def op(kind, *operands, **options):
    return lambda b: b.op(kind, [each(b) if callable(each) else each for each in operands], **options)


def model_of(sketch):
    """A file stands for itself."""
    return sketch if isinstance(sketch, bytes) else (b := GraphBuilder()).build(sketch(b))
