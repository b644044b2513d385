"""A vendor profile for Espressif's esp-nn, whose assembly uses the vector unit of ESP32-S3.

No emulator knows that unit, so this has been run against a stand-in only, never on the chip. It takes
only layers that avoid the faults reported of the library, and leaves the others to midge's kernels.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from midge.dtypes import INT8, Array
from midge.emit.c.spelling import filled, indent
from midge.export.vendor import VendorKernel, VendorOp
from midge.fixedpoint.formulas import Requantize
from midge.steps import Conv, WindowAxis

HEADER = "esp_nn.h"
_VECTOR_BYTES = 16
_LARGEST_EXTENT = 2**16 - 1  # the library keeps sizes in 16 bits
_EXACT_BUILDS_ONLY = """\
#if defined(CONFIG_NN_SKIP_NUDGE) || defined(SKIP_NUDGE)
#error "esp-nn's fast requantizing changes this model's results. Turn NN_SKIP_NUDGE off."
#endif"""


class _Layer:
    """An int8 layer with weights, as the library's arguments describe it."""

    def __init__(self, op: VendorOp) -> None:
        (step,) = op._steps
        assert isinstance(step, Conv) and isinstance(step.epilogue, Requantize)
        self.step, self.requantize = step, step.epilogue
        self.rows, self.columns = step.window
        self.inputs, self.outputs = step.input.shape[3], step.output.shape[3]
        self.bias = "input2" if step.bias else "NULL"

    def per_channel(self) -> list[str]:
        multiplier = self.requantize.multiplier
        return [*self._array("shifts", multiplier.shift), *self._array("multipliers", multiplier.mantissa)]

    def _array(self, name: str, values: Array) -> list[str]:
        numbers = filled(list(map(str, np.resize(values, self.outputs))))
        return [f"static const int32_t {name}[] __attribute__((aligned(16))) = {{", *indent(numbers), "};"]

    def geometry(self) -> list[str]:
        rows, columns, clamp = self.rows, self.columns, self.requantize.clamp
        kind, depth_multiplier = ("dw_conv", "1, ") if self.step.is_depthwise else ("conv", "")
        return [
            f"const data_dims_t input_dims = {{{columns.input}, {rows.input}, {self.inputs}, 1}};",
            f"const data_dims_t filter_dims = {{{columns.size}, {rows.size}, {self.inputs}, 0}};",
            f"const data_dims_t output_dims = {{{columns.output}, {rows.output}, {self.outputs}, 1}};",
            f"const {kind}_params_t params = {{{-self.step.input_zero_point}, {self.requantize.zero_point}, "
            f"{depth_multiplier}{{{columns.stride}, {rows.stride}}}, {{{columns.padding}, {rows.padding}}}, "
            f"{{1, 1}}, {{{clamp.low}, {clamp.high}}}}};",
        ]

    def scratch_bytes(self) -> int:
        """No less than esp-nn 1.2.3 asks for on an ESP32-S3: its copies of the filters and the input."""
        rows, columns = self.rows, self.columns
        channels = self.inputs + -self.inputs % _VECTOR_BYTES
        filters = rows.size * columns.size * channels * (1 if self.step.is_depthwise else self.outputs)
        if self.step.window.is_pointwise:
            copied_pixels = 16 + rows.input * columns.input * bool(self.inputs % 8)
            return filters + copied_pixels * channels + 128
        height, width = (
            max(each.output * each.stride + each.size - 1, each.input) for each in (rows, columns)
        )
        image = height * width * self.inputs
        if self.step.is_depthwise:
            return filters + image + 128
        return 2 * filters + image * (2 if rows.padding or columns.padding else 1) + 4 * self.outputs + 128


def _suits(op: VendorOp) -> bool:
    step = op._steps[0]
    if len(op._steps) > 1 or not isinstance(step, Conv) or not isinstance(step.epilogue, Requantize):
        return False
    multiplier = step.epilogue.multiplier
    return (
        step.input.dtype is step.weights.dtype is step.output.dtype is INT8
        and all(view.constant is not None for view in step.reads[1:])
        and not (step.weights_zero_point or multiplier.rounds_once)
        and bool((multiplier.shift <= 0).all())
        and step.input.shape[0] == 1
        and step.output.size > 0
        and max(*step.input.shape, *step.output.shape) <= _LARGEST_EXTENT
        and all(each.dilation == 1 for each in step.window)  # it ignores dilation
    )


def _pads_as_the_library_does(layer: _Layer) -> bool:
    """It is told only the padding at the start. If there is any, it takes that for the end's too."""

    def at_end(axis: WindowAxis) -> int:
        return axis.span - axis.padding - axis.input

    axes = (layer.rows, layer.columns)
    return not any(axis.padding for axis in axes) or all(at_end(axis) <= axis.padding for axis in axes)


def _suits_convolution(op: VendorOp) -> bool:
    """Its path for a 1x1 window is blind to groups."""
    return _suits(op) and (layer := _Layer(op)).step.groups == 1 and _pads_as_the_library_does(layer)


def _suits_depthwise(op: VendorOp) -> bool:
    """Only its main path. With the two axes padded differently, it overruns the scratch that it asked for."""
    if not _suits(op):
        return False
    layer = _Layer(op)
    return (
        layer.rows.size == layer.columns.size == 3
        and layer.inputs == layer.outputs
        and layer.inputs % _VECTOR_BYTES == 0
        and layer.rows.padding == layer.columns.padding
        and _pads_as_the_library_does(layer)
    )


def _suits_dense(op: VendorOp) -> bool:
    return _suits(op) and (layer := _Layer(op)).columns.input == 1 and layer.inputs >= _VECTOR_BYTES


def _call(function: str, arguments: str) -> list[str]:
    """The assembly goes wrong on tensors off a vector's boundary, so those get the library's plain C."""
    return [
        f"if (((uintptr_t)input0 | (uintptr_t)input1 | (uintptr_t)output0) % {_VECTOR_BYTES} == 0)",
        f"    {function}({arguments});",
        "else",
        f"    {function}_ansi({arguments});",
    ]


def _windowed(op_name: str, kind: str, when: Callable[[VendorOp], bool]) -> VendorKernel:
    def setup(op: VendorOp) -> str:
        layer, asked = (
            _Layer(op),
            f"esp_nn_get_{kind}_scratch_size(&input_dims, &filter_dims, &output_dims, &params)",
        )
        return "\n".join([*layer.geometry(), f"if ({asked} > {layer.scratch_bytes()}) return -2;"])

    def call(op: VendorOp) -> str:
        layer = _Layer(op)
        arguments = f"&input_dims, input0, &filter_dims, input1, {layer.bias}, &output_dims, output0"
        return "\n".join(
            [
                _EXACT_BUILDS_ONLY,
                *layer.per_channel(),
                *layer.geometry(),
                "const quant_data_t scales = {(int32_t *)shifts, (int32_t *)multipliers};",
                f"esp_nn_set_{kind}_scratch_buf(work);",
                *_call(f"esp_nn_{kind}_s8", f"{arguments}, &params, &scales"),
            ]
        )

    return _kernel(op_name, call, when=when, setup=setup, scratch=lambda op: _Layer(op).scratch_bytes())


def _dense(op: VendorOp) -> str:
    layer = _Layer(op)
    requantize, multiplier = layer.requantize, layer.requantize.multiplier
    if multiplier.mantissa.size > 1:
        function, tables, scales = "fully_connected_per_ch", layer.per_channel(), "shifts, multipliers"
    else:
        function, tables, scales = (
            "fully_connected",
            [],
            f"{multiplier.shift.item()}, {multiplier.mantissa.item()}",
        )
    arguments = (
        f"input0, {-layer.step.input_zero_point}, {layer.inputs}, input1, 0, {layer.bias}, output0, "
        f"{layer.outputs}, {requantize.zero_point}, {scales}, {requantize.clamp.low}, {requantize.clamp.high}"
    )
    return "\n".join([_EXACT_BUILDS_ONLY, *tables, *_call(f"esp_nn_{function}_s8", arguments)])


_kernel = partial(
    VendorKernel, headers=("sdkconfig.h", HEADER), guard="defined(ESP_PLATFORM)", alignment=_VECTOR_BYTES
)

KERNELS = [
    _windowed("CONV_2D", "conv", _suits_convolution),
    _windowed("DEPTHWISE_CONV_2D", "depthwise_conv", _suits_depthwise),
    _kernel("FULLY_CONNECTED", _dense, when=_suits_dense),
]
