"""int8 ADD and SUB as an `AffineAdd`.

Registers:  a0 output, a1 a2 inputs, a3 constants, a4 elements left, t0 the strip's length
            v0 bytes, v8 v12 the inputs in int16, v16-v23 upper terms, v24-v31 lower terms
"""

import numpy as np

from midge.dtypes import INDEX, INT8, INT32
from midge.fixedpoint.formulas import ScaledSum
from midge.ir import Builder, Memory, Pointer, clamp, setting, table, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.riscv import VECTORS
from midge.kernels.common.affine_add import HALF_BITS, fit_affine_add
from midge.kernels.common.loops import merged_axes, nest, operands
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.rvv.strip import Strip
from midge.steps import Map

_SHORTEST_RUN = 8
# The registers of the constants: the upper factors and constant, the lower ones, the shift and the clamp.
_CONSTANTS = ("a5", "a6", "a7", "t1", "t2", "t3", "t4", "t5", "a3")


def add(step: Map, target: Target) -> Kernel | None:
    if not isinstance(step.formula, ScaledSum):
        return None
    axes = merged_axes(step.output.shape, [step.output, *step.inputs])
    if not axes or axes[-1].extent < _SHORTEST_RUN or set(axes[-1].strides) != {1}:
        raise Declined(f"it needs runs of {_SHORTEST_RUN} adjacent elements")
    affine, activation = fit_affine_add(step.formula), step.formula.output.clamp
    constants = np.array([*affine.upper, *affine.lower, affine.shift, activation.low, activation.high])
    k = KernelBuilder("add")
    with nest(k, axes[:-1], operands(k, step.output, step.inputs)) as pointers:
        count = setting("count", axes[-1].extent)
        k.call(_ADD_BYTES, *pointers, table("constants", constants.astype(np.int32)), count)
    return k.finish()


def _add_bytes() -> Subroutine:
    memories = [
        Memory("output", INT8, True),
        Memory("a", INT8),
        Memory("b", INT8),
        Memory("constants", INT32),
    ]
    (output, left, right, constants), count = map(Pointer.at, memories), variable("count", INDEX)
    b = Builder()
    with b.loop("i", count) as i:
        x, y = b.let("x", left[i].to(INT32)), b.let("y", right[i].to(INT32))
        upper, lower = (x * constants[at] + y * constants[at + 1] + constants[at + 2] for at in (0, 3))
        result = (upper + (lower >> HALF_BITS)) >> constants[6]
        b.store(output + i, clamp(result, constants[7], constants[8]).to(INT8))
    strip = Strip(8)
    lines = [
        *(f"lw {register}, {4 * index}(a3)" for index, register in enumerate(_CONSTANTS)),
        "1:",
        *(strip.start("t0", "a4", 32), "vmv.v.x v16, a7", "vmv.v.x v24, t3", strip.switch(16)),
        *("vle8.v v0, (a1)", "vle8.v v2, (a2)", "vsext.vf2 v8, v0", "vsext.vf2 v12, v2"),
        *(
            "vwmacc.vx v16, a5, v8",
            "vwmacc.vx v24, t1, v8",
            "vwmacc.vx v16, a6, v12",
            "vwmacc.vx v24, t2, v12",
        ),
        *(
            strip.switch(32),
            f"vsra.vi v24, v24, {HALF_BITS}",
            "vadd.vv v16, v16, v24",
            "vsra.vx v16, v16, t4",
        ),
        *(*strip.narrow([16]), "vmax.vx v16, v16, t5", "vmin.vx v16, v16, a3", "vse8.v v16, (a0)"),
        *("add a0, a0, t0", "add a1, a1, t0", "add a2, a2, t0", "sub a4, a4, t0", "bnez a4, 1b", "ret"),
    ]
    assembly = Assembly(VECTORS, lines, stack_bytes=0)
    return Subroutine("add_bytes", "An affine function of two inputs.", [*memories, count], b.body, assembly)


_ADD_BYTES = _add_bytes()
