"""The microcontrollers that C is exported for."""

from dataclasses import replace
from functools import partial

from midge.errors import InputError
from midge.isa import Backend, Target
from midge.isa.arm import DSP, FPU, HELIUM, HELIUM_FLOATS, THUMB, THUMB2
from midge.isa.multiplies import WITH_LONG_MULTIPLY, WITHOUT_LONG_MULTIPLY
from midge.isa.riscv import VECTORS
from midge.kernels.mcu.dsp import DSP_KERNELS
from midge.kernels.mcu.helium import HELIUM_KERNELS
from midge.kernels.mcu.rvv import RVV_KERNELS
from midge.kernels.mcu.tiled import TILED_KERNELS

_device = partial(
    Target,
    backend=Backend.C,
    kernel_families=(TILED_KERNELS,),
    has_scarce_memory=True,
    alignment=8,
    channel_granule=4,
    replacements=WITH_LONG_MULTIPLY,
)
_small_device = partial(_device, has_fpu=False, loads_signed_bytes=False, replacements=WITHOUT_LONG_MULTIPLY)

_M3 = _device("cortex-m3", tile=(2, 4), has_fpu=False, extensions=(THUMB2,))
_M4 = _device("cortex-m4", kernel_families=(DSP_KERNELS, TILED_KERNELS), extensions=(DSP, FPU))
_M55 = _device(
    "cortex-m55",
    kernel_families=(HELIUM_KERNELS, DSP_KERNELS, TILED_KERNELS),
    extensions=(DSP, FPU, HELIUM, HELIUM_FLOATS),
    channel_granule=8,
)
_RV32 = _device("rv32imc", tile=(4, 4), has_fpu=False)

DEVICES = {
    target.name: target
    for target in (
        _device("c99", tile=(2, 4)),
        _small_device("cortex-m0", extensions=(THUMB,)),
        _M3,
        _M4,
        replace(_M4.variant("cortex-m7"), issues_pairs=True),
        _M3.variant("cortex-m33+nodsp"),
        _M55,
        _M55.variant("cortex-m85"),
        _RV32,
        replace(_RV32, name="rv32imafc", has_fpu=True),
        replace(
            _RV32, name="rv32imc_zve32x", kernel_families=(RVV_KERNELS, TILED_KERNELS), extensions=(VECTORS,)
        ),
        _small_device("xtensa", tile=(2, 4)),
    )
}

ALIASES = {
    "c": "c99",
    **dict.fromkeys(("cortex-m0+", "cortex-m0plus", "cortex-m23", "rp2040"), "cortex-m0"),
    **dict.fromkeys(("cortex-m4f", "cortex-m33", "rp2350"), "cortex-m4"),
    "cortex-m52": "cortex-m55",
    **dict.fromkeys(("rv32", "rv32imac", "esp32c3", "esp32c6", "rp2350-riscv"), "rv32imc"),
    **dict.fromkeys(("rv32imfc", "esp32p4"), "rv32imafc"),
    "rvv": "rv32imc_zve32x",
    **dict.fromkeys(("esp32", "esp32s2", "esp32s3", "esp8266"), "xtensa"),
}


def device_target(name: str) -> Target:
    key = name.lower()
    if ALIASES.get(key, key) not in DEVICES:
        raise InputError(f"there is no target {name!r}. Use one of: {', '.join(DEVICES)}.")
    target = DEVICES[ALIASES.get(key, key)]
    return replace(target, cycle_counter="espressif") if key in ("esp32c3", "esp32c6") else target
