"""int8 ADD and SUB as an `AffineAdd`, with one SMLAD for each of its halves.

Registers:  r0 output, r1 r2 inputs, r3 the shift, r4 r5 the upper and the lower factors,
            r6 r7 their constants, r8 r9 an element, lr turns left
"""

import numpy as np

from midge.dtypes import INDEX, INT8, INT32
from midge.fixedpoint.formulas import Clamp, ScaledSum
from midge.ir import Builder, Memory, Pointer, clamp, setting, table, variable
from midge.ir.assembly import Assembly, IfDefined, Line
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import CHECKS_BRANCH_TARGETS, DSP, high_half, low_half
from midge.kernels.common.affine_add import HALF_BITS, fit_affine_add
from midge.kernels.common.loops import merged_axes, nest, operands
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.dsp.operands import Unrolled
from midge.steps import Map

_SHORTEST_RUN, _UNROLL = 16, 4


def add(step: Map, target: Target) -> Kernel | None:
    if not isinstance(step.formula, ScaledSum):
        return None
    axes = merged_axes(step.output.shape, [step.output, *step.inputs])
    if not axes or axes[-1].extent < _SHORTEST_RUN or set(axes[-1].strides) != {1}:
        raise Declined(f"it needs runs of {_SHORTEST_RUN} adjacent elements")
    if step.formula.output.clamp != Clamp.full(INT8):
        raise Declined("it saturates to int8, and to no other range")
    affine = fit_affine_add(step.formula)
    factors = np.array([affine.upper[:2], affine.lower[:2]]).astype("<i2").view("<i4").ravel()
    constants = np.array([affine.shift, *factors, affine.upper[2], affine.lower[2]]).astype(np.int32)
    k = KernelBuilder("add")
    with nest(k, axes[:-1], operands(k, step.output, step.inputs)) as pointers:
        k.call(_ADD_BYTES, *pointers, table("constants", constants), setting("count", axes[-1].extent))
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
        upper, lower = (
            x * low_half(constants[at]) + y * high_half(constants[at]) + constants[at + 2] for at in (1, 2)
        )
        result = (upper + (lower >> HALF_BITS)) >> constants[0]
        b.store(output + i, clamp(result, INT8.min, INT8.max).to(INT8))
    element = [
        *("ldrsb r8, [r1], #1", "ldrsb r9, [r2], #1", "pkhbt r8, r8, r9, lsl #16"),
        *("smlad r9, r8, r5, r7", "smlad r8, r8, r4, r6", f"add r8, r8, r9, asr #{HALF_BITS}"),
        *("asr r8, r8, r3", "ssat r8, #8, r8", "strb r8, [r0], #1"),
    ]
    elements = Unrolled(element, _UNROLL)
    lines: list[Line] = [
        *("push {r4-r9, lr}", "ldr lr, [sp, #28]", "ldm r3, {r3-r7}", *elements.prepare("lr", "r8", "r9")),
        IfDefined(CHECKS_BRANCH_TARGETS, ["mov pc, r8"], ["bx r8"]),
        *(*elements.loop, "pop {r4-r9, pc}"),
    ]
    assembly = Assembly(DSP, lines, stack_bytes=28)
    return Subroutine("add_bytes", "An affine function of two inputs.", [*memories, count], b.body, assembly)


_ADD_BYTES = _add_bytes()
