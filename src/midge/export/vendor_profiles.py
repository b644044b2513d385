"""The vendor profiles, and the kernels of those for the libraries that TFLM calls on two DSPs.

CEVA's header is C++, and Cadence's functions have C++ linkage. Both need their makers' compilers, so these
have been run against stand-ins only, never on a real DSP.
"""

import runpy

import numpy as np
import numpy.typing as npt

from midge.dtypes import FLOAT32
from midge.emit.c import literal
from midge.errors import InputError
from midge.export import esp_nn
from midge.export.vendor import VendorKernel, VendorOp

# The library tells the size of its context only at run time, so this much is set aside, and checked.
_VISION_CONTEXT_BYTES = 256


def _is_float_to_int8(op: VendorOp) -> bool:
    x, y = op.inputs[0], op.outputs[0]
    return bool(
        x
        and x.dtype == np.float32
        and y.dtype == np.int8
        and y.quantization
        and not y.quantization.per_channel
    )


def _ceva_quantize(op: VendorOp) -> str:
    output = op.outputs[0]
    assert output.quantization is not None
    (scale,), (zero_point,) = output.quantization.scales, output.quantization.zero_points
    arguments = f"input0, output0, {output.size}, {literal(scale, FLOAT32)}, {zero_point}"
    return f"CEVA_TFLM_AffineQuantize_Int8({arguments});"


def _suits_vision(op: VendorOp) -> bool:
    x, axes, y = op.inputs[0], op.inputs[1], op.outputs[0]
    assert x and axes
    fits = x.dtype == np.int8 and x.quantization == y.quantization and 1 <= len(x.shape) <= 4 and x.size > 0
    return fits and axes.constant is not None


def _vision_setup(op: VendorOp) -> str:
    x, axes = op.inputs[0], op.inputs[1]
    assert x and axes and axes.constant is not None
    reduced = np.isin(np.arange(len(x.shape)), axes.constant % len(x.shape)).astype(int)

    def innermost_first(values: npt.ArrayLike, filler: int) -> str:
        return ", ".join(map(str, [*np.flip(values), *[filler] * 4][:4]))

    return f"""\
const uint32_t input_dims[4] = {{{innermost_first(x.shape, 1)}}};
const uint32_t output_dims[4] = {{{innermost_first(op.outputs[0].shape, 1)}}};
const uint32_t reduced[4] = {{{innermost_first(reduced, 0)}}};
uint32_t size = 0;
if (InitXtensaContext() != 0 || xiReduceGetMemReqd_Context(&size) != 0) return -2;
if (size > {_VISION_CONTEXT_BYTES}) return -2;
if (xiReduceSetContext(context, {_VISION_CONTEXT_BYTES}, input_dims, output_dims, reduced) != 0) return -2;"""


def _vision_reduce_max(op: VendorOp) -> str:
    assert op.inputs[0]
    tensors = f"(int8_t *)input0, {op.inputs[0].size}, output0, {op.outputs[0].size}"
    return f"if (xiReduce(context, {_VISION_CONTEXT_BYTES}, {tensors}) != 0) return -2;"


def _ceva(macro: str) -> list[VendorKernel]:
    return [
        VendorKernel(
            "QUANTIZE",
            _ceva_quantize,
            when=_is_float_to_int8,
            headers=["tensorflow/lite/micro/kernels/ceva/ceva_tflm_lib.h"],
            language="c++",
            guard=f"defined({macro})",
        )
    ]


PROFILES = {
    "ceva-bx1": _ceva("CEVA_BX1"),
    "ceva-sp500": _ceva("CEVA_SP500"),
    "esp-nn": esp_nn.KERNELS,
    "xtensa-vision-p6": [
        VendorKernel(
            "REDUCE_MAX",
            _vision_reduce_max,
            when=_suits_vision,
            headers=["vision_api.h"],
            language="c++",
            guard="defined(VISION_P6)",
            state=lambda op: _VISION_CONTEXT_BYTES,
            setup=_vision_setup,
        )
    ],
}


def load_vendor(spec: str) -> list[VendorKernel]:
    """The kernels of a profile, by its name, or the list `KERNELS` of a Python file."""
    if spec in PROFILES:
        return PROFILES[spec]
    if not spec.endswith(".py"):
        raise InputError(
            f"there is no vendor profile {spec!r}. Give a .py file or one of: {', '.join(PROFILES)}."
        )
    try:
        kernels = runpy.run_path(spec).get("KERNELS")
    except Exception as error:
        raise InputError(f"{spec}: cannot load the vendor kernels: {error!r}") from error
    if not isinstance(kernels, list | tuple) or not all(
        isinstance(kernel, VendorKernel) for kernel in kernels
    ):
        raise InputError(f"{spec}: it needs a list KERNELS of midge.VendorKernel.")
    return list(kernels)
