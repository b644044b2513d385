"""Finds what each constant of a quantized model was before it was rounded."""

from collections import defaultdict

import numpy as np

from midge.api import TensorInfo
from midge.dtypes import FLOAT16, Array
from midge.graph import Graph, Quantization, Tensor
from midge.grid import is_quantized

_ALIKE = 0.5  # the relative error below which two constants may be the same one
_FEW_VALUES = 16  # fewer may be that alike by chance


def is_rounded(tensor: Tensor) -> bool:
    return is_quantized(tensor) or tensor.dtype is FLOAT16


def real_values(constant: Tensor) -> Array:
    """A constant's values as float32, dequantized if need be."""
    quantization = constant.quantization if is_quantized(constant) else None
    if quantization and constant.rank == 1:  # files give a bias the axis of its weights
        quantization = Quantization(quantization.scales, quantization.zero_points)
    info = TensorInfo("", "", constant.shape, quantization, constant.dtype)
    return info.dequantize(np.asarray(constant.data)).astype(np.float32)


def original_constants(floats: Graph, quantized: Graph) -> dict[Tensor, Array]:
    """For each rounded constant, the float model's nearest one, if that is near enough to be the same."""
    by_size: defaultdict[int, list[Array]] = defaultdict(list)
    for tensor in _constants(floats):
        if tensor.dtype.is_float or is_quantized(tensor):
            by_size[tensor.size].append(real_values(tensor).ravel())
    stacks = {size: np.stack(each) for size, each in by_size.items()}
    originals = {}
    for tensor in filter(is_rounded, _constants(quantized)):
        if (candidates := stacks.get(tensor.size)) is not None:
            stored = real_values(tensor).ravel()
            distances = np.nan_to_num(np.linalg.norm(candidates - stored, axis=1), nan=np.inf)
            if _may_round_to(nearest := candidates[distances.argmin()], stored, tensor):
                originals[tensor] = nearest.reshape(tensor.shape)
    return originals


def _may_round_to(original: Array, stored: Array, tensor: Tensor) -> bool:
    step = max(tensor.quantization.scales) if tensor.quantization else 0
    if np.allclose(stored, original, rtol=1e-3, atol=step):  # float16 keeps three digits
        return True
    error = np.linalg.norm(stored - original)
    return tensor.size >= _FEW_VALUES and bool(error < _ALIKE * np.linalg.norm(original))


def _constants(graph: Graph) -> list[Tensor]:
    read = (tensor for subgraph in graph.subgraphs for op in subgraph.ops for tensor in op.inputs)
    return [t for t in dict.fromkeys(read) if t and t.data is not None and t.size and not t.is_variable]
