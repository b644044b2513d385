"""Turns DEQUANTIZE, a float op and QUANTIZE into the integer op, with the file's own scales.

An op stays in float32, between those two, if the file gives it no scales or TFLM has no integer kernel.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array, DType
from midge.formats.onnx.fusion import CHANNEL_AXES
from midge.formats.onnx.network import Network, operands_of
from midge.formats.onnx.node import kinds
from midge.graph import Op, Quantization, Tensor
from midge.grid import Grid

# These only pick among their input's values, or zero, so their output has its grid.
_PICKING = kinds("""
    BROADCAST_TO GATHER MAX_POOL_2D MIRROR_PAD PAD REDUCE_MAX REDUCE_MIN RELU RESHAPE
    RESIZE_NEAREST_NEIGHBOR SLICE SPLIT_V STRIDED_SLICE TRANSPOSE UNPACK
""")
# These pick among several inputs, which must first be put on the output's grid.
_JOINING = kinds("PADV2 MAXIMUM CONCATENATION MINIMUM PACK RELU6")
_AVERAGING = kinds("RESIZE_BILINEAR AVERAGE_POOL_2D")  # TFLM cannot rescale in these
_RESCALING = kinds("MEAN MUL SUB PRELU ADD SUM HARD_SWISH LEAKY_RELU BATCH_MATMUL")
_FIXED = {
    "LOGISTIC": Grid(INT8, 1 / 256, -128),
    "SOFTMAX": Grid(INT8, 1 / 256, -128),
    "TANH": Grid(INT8, 1 / 128, 0),
}
_INT8_ONLY = kinds("GATHER HARD_SWISH MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR") | set(_FIXED)
_MAX_SOFTMAX_ROW = 511  # TFLM aborts on more logits, if they are equal


def use_integers(net: Network, outputs: Sequence[Tensor]) -> list[Tensor]:
    """Returns the tensors that now are the outputs."""
    if not any(op.kind == "QUANTIZE" for op in net.ops):
        return list(outputs)
    rewriter = _Rewriter(net, net.readers(outputs))
    ops, net.ops = net.ops, []
    for op in ops:
        rewriter.rewrite(op)
    outputs = [rewriter.same.get(tensor, tensor) for tensor in outputs]
    net.prune(outputs)
    floats = Counter(op.kind for op in net.ops if op.outputs[0].dtype is FLOAT32 and op.kind != "DEQUANTIZE")
    if floats:
        listed = ", ".join(f"{count} {kind}" for kind, count in floats.most_common())
        net.notes.append(f"These ops stay in float32, for want of a scale or of an integer kernel: {listed}.")
    return outputs


def _wanted_grids(net: Network, readers: dict[Tensor, list[Op]]) -> dict[Tensor, Grid | None]:
    """For each float tensor, the grid that all its readers will round it to."""
    wanted: dict[Tensor, Grid | None] = {}

    def wish(reader: Op) -> Grid | None:
        if reader.kind == "QUANTIZE":
            return _grid(reader.outputs[0])
        grid = _agreed([wanted.get(tensor) for tensor in reader.outputs if readers[tensor]])
        if grid and (factor := _factor(reader)):
            return replace(grid, scale=float(np.float32(grid.scale / factor)))
        return grid if reader.kind in _PICKING | _JOINING else None

    for op in reversed(net.ops):
        wanted |= {tensor: _agreed([wish(reader) for reader in readers[tensor]]) for tensor in op.outputs}
    return wanted


class _Rewriter:
    def __init__(self, net: Network, readers: dict[Tensor, list[Op]]) -> None:
        self._net, self._readers, self._wanted = net, readers, _wanted_grids(net, readers)
        self._codes: dict[Tensor, Tensor] = {}  # the integers that a float tensor was dequantized from
        self.same: dict[Tensor, Tensor] = {}  # what stands for the output of a QUANTIZE that was dropped

    def rewrite(self, op: Op) -> None:
        op.inputs = inputs = [self.same.get(tensor, tensor) for tensor in operands_of(op)]
        x, output = inputs[0], op.outputs[0]
        self._net.label = output.name
        if op.kind == "QUANTIZE" and x in self._codes:
            self.same[output] = self._on_grid(x, _grid(output))
        elif not self._in_integers(op, inputs):
            self._net.ops.append(op)
        if op.kind == "DEQUANTIZE":
            signed = Grid(INT8, _grid(x).scale, _grid(x).zero_point - 128)
            self._codes[output] = self._requantized(x, signed) if x.dtype is UINT8 else x

    def _in_integers(self, op: Op, inputs: list[Tensor]) -> bool:
        variables = [tensor for tensor in inputs if tensor.dtype is FLOAT32 and tensor.data is None]
        if op.kind == "GATHER" and inputs[0] in self._net.steps and np.ptp(self._net.steps[inputs[0]]) == 0:
            variables = inputs[:1]  # a quantized table of embeddings
        elif not variables or not all(tensor in self._codes for tensor in variables):
            return False
        given = [self._own_grid(tensor, INT8) for tensor in variables]
        grid = self._output_grid(op, given[0])
        if grid is None or any(each.dtype is not grid.dtype for each in given):
            return False
        if grid.dtype is INT16 and (op.kind in _INT8_ONLY or any(each.zero_point for each in (grid, *given))):
            return False
        if op.kind in CHANNEL_AXES:
            if inputs[1] not in self._net.steps or inputs[-1].data is None:
                return False
            weights, bias = self._weights_and_bias(op, given[0])
            operands = [self._codes.get(tensor, tensor) for tensor in inputs]
            operands[1], operands[-1] = weights, bias
        else:
            common = grid if op.kind in _JOINING else None
            operands = [
                self._on_grid(tensor, common or self._own_grid(tensor, grid.dtype))
                if tensor.dtype is FLOAT32
                else tensor
                for tensor in inputs
            ]
        results = [self._net.tensor(tensor.shape, grid.dtype, grid.quantization) for tensor in op.outputs]
        self._net.add(op.kind, operands, results, **op.options)
        for real, codes in zip(op.outputs, results, strict=True):
            self._net.add("DEQUANTIZE", [codes], [real])
            self._codes[real] = codes
        return True

    def _output_grid(self, op: Op, given: Grid) -> Grid | None:
        wanted = self._wanted.get(op.outputs[0])
        if not wanted and op.kind in {*_AVERAGING, "MEAN"} and self._feeds_a_layer(op.outputs[0]):
            return given  # PyTorch's training leaves the scale out here, and means the input's
        if op.kind in _PICKING or (wanted and op.kind in _AVERAGING):
            return given
        if not wanted and (factor := _factor(op)) and "fused_activation_function" not in op.options:
            return replace(given, scale=float(np.float32(given.scale * factor)))
        if op.kind == "SOFTMAX" and op.outputs[0].shape[-1] > _MAX_SOFTMAX_ROW:
            return None
        if op.kind in _FIXED:
            return wanted and _FIXED[op.kind]
        return wanted if op.kind in _JOINING | _RESCALING or op.kind in CHANNEL_AXES else None

    def _feeds_a_layer(self, tensor: Tensor) -> bool:
        """Whether a layer that could run in integers reads it, as it is or reshaped."""
        return any(
            self._feeds_a_layer(op.outputs[0])
            if op.kind == "RESHAPE"
            else op.kind in CHANNEL_AXES and op.inputs[1] in self._net.steps and self._wanted[op.outputs[0]]
            for op in self._readers[tensor]
        )

    def _own_grid(self, tensor: Tensor, dtype: DType) -> Grid:
        """A constant keeps the file's scale if it has one, and else gets the finest that holds it."""
        if tensor.data is None:
            return _grid(self._codes[tensor])
        low, high = min(float(tensor.data.min()), 0), max(float(tensor.data.max()), 0)
        if dtype is INT16:
            return Grid(dtype, max(-low, high) / dtype.max or 1, 0)
        steps = self._net.steps.get(tensor)
        scale = (high - low) / 255 or 1
        if steps is not None and steps.min() == steps.max() >= scale * 0.999:
            scale = float(steps.max())
        return Grid(dtype, scale, dtype.min - round(low / scale))

    def _on_grid(self, tensor: Tensor, grid: Grid) -> Tensor:
        if tensor.data is None:
            return self._requantized(self._codes[tensor], grid)
        return self._constant(tensor.data / grid.scale + grid.zero_point, grid.dtype, grid.quantization)

    def _requantized(self, codes: Tensor, grid: Grid) -> Tensor:
        if _grid(codes) == grid:
            return codes
        return self._net.emit("QUANTIZE", [codes], codes.shape, grid.dtype, grid.quantization)

    def _weights_and_bias(self, op: Op, given: Grid) -> tuple[Tensor, Tensor]:
        weights, bias, axis = operands_of(op)[1], operands_of(op)[-1], CHANNEL_AXES[op.kind]
        assert weights.data is not None and bias.data is not None
        others = tuple(other for other in range(weights.rank) if other != axis)
        scales = self._net.steps[weights].max(others, keepdims=True).astype(np.float64)
        scales[scales == 0] = 1  # a channel that batch norm has switched off
        exact = weights.data / scales
        fits = ((abs(exact - exact.round()) < 0.01) & (exact > -128.5) & (exact < 127.5)).all(
            others, keepdims=True
        )
        if not fits.all():
            self._net.notes.append(
                "Weights were rounded again, since TFLM needs them symmetric and in 8 bits."
            )
            scales = np.where(fits, scales, abs(weights.data).max(others, keepdims=True) / 127)
        listed = scales.ravel()[: 1 if scales.min() == scales.max() else None]
        bias_type, bias_scales = INT32 if given.dtype is INT8 else INT64, listed * given.scale
        if not all(0 < scale < np.inf for scale in Quantization([*listed, *bias_scales]).scales):
            raise ValueError(f"the weights {weights.name!r} have a scale out of range")
        return (
            self._constant(weights.data / scales, INT8, Quantization(listed, 0, axis)),
            self._constant(bias.data / bias_scales, bias_type, Quantization(bias_scales)),
        )

    def _constant(self, values: Array, dtype: DType, quantization: Quantization) -> Tensor:
        self._net.spend(np.size(values) * dtype.size)
        tensor = self._net.tensor(np.shape(values), dtype, quantization)
        tensor.data = np.asarray(np.round(values).clip(dtype.min, dtype.max), dtype.numpy)
        return tensor


def _grid(codes: Tensor) -> Grid:
    assert codes.quantization
    return Grid(codes.dtype, codes.quantization.scales[0], codes.quantization.zero_points[0])


def _agreed(grids: Sequence[Grid | None]) -> Grid | None:
    return grids[0] if len(set(grids)) == 1 else None


def _factor(op: Op) -> float | None:
    """If the op only multiplies by one positive number, which the scale alone can do."""
    data = operands_of(op)[1].data if op.kind == "MUL" else None
    return float(data.item()) if data is not None and data.size == 1 and 1e-6 < data.item() < 1e6 else None
