"""Gives one of an op's tensors parameters that a converter would seldom choose."""

from dataclasses import replace

import numpy as np

from midge import Quantization
from midge.dtypes import DATA_TYPES
from tests.support.networks import pick


def varied(rng, op, is_fixed):
    """A copy of the op. A tensor for which `is_fixed` holds belongs to another op too, and stays as it is."""
    free = [each for each in dict.fromkeys([*filter(None, op.inputs), *op.outputs]) if not is_fixed(each)]
    quantized = [each for each in free if each.quantization]
    if not free:
        return op
    if quantized and rng.random() < 0.85:
        tensor = pick(rng, quantized)
        changed = pick(rng, _CHANGES)(rng, tensor)
        # Tensors that were alike may stay so, or TFLM would refuse most ops that pass values on.
        alike = [
            each for each in quantized if each.quantization == tensor.quantization and rng.random() < 0.5
        ]
        copies = {
            each: replace(each, quantization=changed)
            for each in [tensor, *alike]
            if not changed or changed.fits(each.shape)
        }
    else:
        copies = _retyped(rng, free)
    inputs, outputs = ([copies.get(each, each) for each in side] for side in (op.inputs, op.outputs))
    return replace(op, inputs=inputs, outputs=outputs)


def _retyped(rng, tensors):
    first, new = pick(rng, tensors), pick(rng, [each for each in DATA_TYPES if each.numpy.kind != "c"])

    def retyped(tensor):
        data = (
            None
            if tensor.data is None
            else np.nan_to_num(tensor.data.astype(float)).clip(new.min, min(new.max, 2**62))
        )
        quantization = tensor.quantization if new.bits <= 16 or tensor.dtype.bits > 16 else None
        return replace(
            tensor,
            dtype=new,
            data=None if data is None else np.asarray(data).astype(new.numpy),
            quantization=quantization,
        )

    together = rng.random() < 0.7
    return {
        each: retyped(each) for each in tensors if each is first or (together and each.dtype is first.dtype)
    }


def _scaled(rng, tensor, most=14):
    old = tensor.quantization
    return Quantization(np.multiply(old.scales, 2 ** rng.uniform(-most, most)), old.zero_points, old.axis)


def _nudged(rng, tensor):
    return _scaled(rng, tensor, pick(rng, [1e-6, 1e-3, 0.02, 1]))


def _negated(rng, tensor):
    old = tensor.quantization
    return Quantization(np.negative(old.scales), old.zero_points, old.axis)


def _shifted(rng, tensor):
    old, reach = tensor.quantization, 2 ** min(tensor.dtype.bits, 16) * pick(rng, [2, 2, 2, 1, 8]) // 4 or 1
    return Quantization(old.scales, rng.integers(-reach, reach, len(old.scales)), old.axis)


def _per_channel(rng, tensor):
    old, axis = tensor.quantization, int(rng.integers(tensor.rank or 1))
    count = max(sum(tensor.shape[axis:][:1]), 1)
    return Quantization(old.scales[0] * rng.uniform(0.3, 2, count), old.zero_points[0], axis)


def _per_tensor(rng, tensor):
    return Quantization(tensor.quantization.scales[0], tensor.quantization.zero_points[0])


def _absent(rng, tensor):
    return None


_CHANGES = [*[_scaled] * 5, *[_shifted, _per_channel] * 3, _nudged, _nudged, _per_tensor, _negated, _absent]
