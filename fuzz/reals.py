"""The real numbers that a tensor's values stand for."""

import numpy as np


def is_quantized(tensor):
    return bool(tensor and tensor.quantization and tensor.dtype.numpy.kind in "iu")


def real(tensor, values):
    values = np.asarray(values, float)
    return (
        (values - _along_axis(tensor, "zero_points")) * _along_axis(tensor, "scales")
        if is_quantized(tensor)
        else values
    )


def step_of(tensor):
    return abs(_along_axis(tensor, "scales")) if is_quantized(tensor) else 0


def span(tensor):
    """The least and the most that it can hold."""
    ends = [real(tensor, end) for end in (tensor.dtype.min, tensor.dtype.max)]
    return np.minimum(*ends), np.maximum(*ends)


def _along_axis(tensor, field):
    """Converters have named the wrong axis, so one that does not fit gives way to the first that does."""
    quantization = tensor.quantization
    values = np.array(getattr(quantization, field), float)
    axes = [
        axis for axis in (quantization.axis, *range(tensor.rank)) if tensor.shape[axis:][:1] == values.shape
    ]
    return (
        values.reshape(-1, *[1] * (tensor.rank - 1 - axes[0] % tensor.rank))
        if values.size > 1 and axes
        else values[0]
    )
