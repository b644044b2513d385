"""int8 ADD and SUB as an `AffineAdd`, with one SMLAD for each of its halves.

Registers:  r0 output, r1 r2 inputs, r4 r5 the upper and the lower factors, r6 r7 their constants,
            r8 r9 two elements of both inputs, r3 r12 one of them, lr the output's end
"""

from functools import cache

import numpy as np

from midge.dtypes import INDEX, INT8, INT32
from midge.fixedpoint.formulas import Clamp, ScaledSum
from midge.ir import Builder, Expr, Memory, Pointer, clamp, setting, table, variable
from midge.ir.assembly import Assembly, IfDefined, Line
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import ALLOWS_UNALIGNED, DSP, high_half, low_half
from midge.kernels.common.affine_add import HALF_BITS, fit_affine_add
from midge.kernels.common.loops import merged_axes, nest, operands
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Map

_SHORTEST_RUN, _TURN = 16, 8


def add(step: Map, target: Target) -> Kernel | None:
    if not isinstance(step.formula, ScaledSum):
        return None
    axes = merged_axes(step.output.shape, [step.output, *step.inputs])
    if not axes or axes[-1].extent < _SHORTEST_RUN or set(axes[-1].strides) != {1}:
        raise Declined(f"it needs runs of {_SHORTEST_RUN} adjacent elements")
    if step.formula.output.clamp != Clamp.full(INT8):
        raise Declined("it saturates to int8, and to no other range")
    affine, length = fit_affine_add(step.formula), axes[-1].extent
    factors = np.array([affine.upper[:2], affine.lower[:2]]).astype("<i2").view("<i4").ravel()
    constants = table("constants", np.array([*factors, affine.upper[2], affine.lower[2]]).astype(np.int32))
    k = KernelBuilder("add")
    in_turns = setting("in_turns", length - length % _TURN)
    with nest(k, axes[:-1], operands(k, step.output, step.inputs)) as (output, left, right):
        k.call(_add_bytes(affine.shift), output, left, right, constants, in_turns)
        if length % _TURN:
            with k.loop("i", setting("count", length), in_turns) as i:
                k.store(output + i, _sum(k, left[i], right[i], constants, affine.shift))
    return k.finish()


def _sum(b: Builder, x: Expr, y: Expr, constants: Pointer, shift: int) -> Expr:
    x, y = b.let("x", x.to(INT32)), b.let("y", y.to(INT32))
    upper, lower = (
        x * low_half(constants[at]) + y * high_half(constants[at]) + constants[at + 2] for at in range(2)
    )
    return clamp((upper + (lower >> HALF_BITS)) >> shift, INT8.min, INT8.max).to(INT8)


@cache
def _add_bytes(shift: int) -> Subroutine:
    memories = [
        Memory("output", INT8, writable=True),
        Memory("a", INT8),
        Memory("b", INT8),
        Memory("constants", INT32),
    ]
    (output, left, right, constants), count = map(Pointer.at, memories), variable("count", INDEX)
    b = Builder()
    with b.loop("i", count) as i:
        b.store(output + i, _sum(b, left[i], right[i], constants, shift))
    assembly = Assembly(DSP, _assembly(shift), stack_bytes=28)
    note = f"An affine function of two inputs, whose count is a multiple of {_TURN}."
    return Subroutine(f"add_bytes_shift_{shift}", note, [*memories, count], b.body, assembly)


def _assembly(shift: int) -> list[Line]:
    """Each element begins as a pair of int16 in r3."""
    finish = ["smlad r12, r3, r5, r7", "smlad r3, r3, r4, r6", f"add r3, r3, r12, asr #{HALF_BITS}"]
    finish += [f"ssat r3, #8, r3{f', asr #{shift}' * (shift > 0)}", "strb r3, [r0], #1"]
    by_bytes = ["ldrsb r3, [r1], #1", "ldrsb r9, [r2], #1", "pkhbt r3, r3, r9, lsl #16", *finish]
    by_words = ["ldr r3, [r1], #4", "ldr r9, [r2], #4"]
    by_words += ["pkhbt r8, r3, r9, lsl #16", "pkhtb r9, r9, r3, asr #16"]
    for two in ("r8", "r9"):
        by_words += [f"sxtb16 r3, {two}", *finish, f"sxtb16 r3, {two}, ror #8", *finish]
    return [
        *("push {r4-r9, lr}", "ldr lr, [sp, #28]", "add lr, lr, r0", "ldm r3, {r4-r7}"),
        "1:",
        IfDefined(ALLOWS_UNALIGNED, by_words * (_TURN // 4), by_bytes),
        *("cmp r0, lr", "bne 1b", "pop {r4-r9, pc}"),
    ]
