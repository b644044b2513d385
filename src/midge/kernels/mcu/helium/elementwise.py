"""Map steps on vectors: formulas, tables of bytes, and QUANTIZE."""

from contextlib import suppress

import numpy as np

from midge.dtypes import FLOAT32, INDEX, INT8, INT32, UINT8
from midge.fixedpoint.formulas import Lookup, ScaledSum
from midge.ir import Builder, Memory, Pointer, setting, table, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import HELIUM, HELIUM_FLOATS, load_constant
from midge.kernels.common.loops import Axis, merged_axes, nest, operands
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.helium.formulas import VectorLoop
from midge.kernels.mcu.tiled.elementwise import affine_formula, results_of, takes_thresholds, thresholds
from midge.steps import Map, identity

_SHORTEST_RUN, _FEWEST_LANES = 16, 8
_LONGEST_FOR_BYTES = 12  # instructions. A longer formula of one byte is worth the flash of a table


def elementwise(step: Map, target: Target) -> Kernel | None:
    *outer, run = merged_axes(step.output.shape, [step.output, *step.inputs]) or [Axis(1, (1,))]
    if run.extent < _FEWEST_LANES or run.strides[0] != 1 or step.output.dtype.is_float:
        return None
    formula, strides = step.formula, run.strides[1:]
    if formula is identity and step.output.dtype is INT8 and strides == (1,) and run.extent >= _SHORTEST_RUN:
        return None  # whole words are copied as quickly
    with suppress(Declined):
        formula = affine_formula(formula) if isinstance(formula, ScaledSum) else formula
    kinds = [(view.dtype, stride) for view, stride in zip(step.inputs, strides, strict=True)]
    loop = VectorLoop(formula, kinds, is_updatable=step.is_updatable)
    if (loop.length > _LONGEST_FOR_BYTES or isinstance(formula, Lookup)) and lookup(step, target):
        return None
    k = KernelBuilder("elementwise")
    pointers, apply = operands(k, step.output, step.inputs), loop.prepare(k)
    with nest(k, outer, pointers) as (output, *inputs):
        apply(output, inputs, setting("count", run.extent))
    return k.finish()


def lookup(step: Map, target: Target) -> Kernel | None:
    results = results_of(step)
    if results is None or results.itemsize > 1 or not _runs(step):
        return None
    memories = [Memory("output", step.output.dtype, True), Memory("input", step.inputs[0].dtype)]
    memories.append(Memory("results", step.output.dtype))
    (output, source, found), count, b = map(Pointer.at, memories), variable("count", INDEX), Builder()
    with b.loop("i", count) as i:
        b.store(output + i, found[source[i].to(UINT8)])
    lines = [
        *("push {lr}", "dlstp.8 lr, r3"),
        *("1: vldrb.8 q0, [r1], #16", "vldrb.u8 q1, [r2, q0]", "vstrb.8 q1, [r0], #16", "letp lr, 1b"),
        "pop {pc}",
    ]
    name = f"look_up_{step.inputs[0].dtype}_{step.output.dtype}"
    assembly = Assembly(HELIUM, lines, stack_bytes=4)
    loop = Subroutine(name, "A table of 256 bytes.", [*memories, count], b.body, assembly)
    return _over_runs("lookup", step, loop, table("results", results))


def quantize(step: Map, target: Target) -> Kernel | None:
    """Helium cannot divide. The reciprocal finds the step below, and a table the value where that ends."""
    formula = step.formula
    if not takes_thresholds(formula) or not _runs(step):
        return None
    if step.is_updatable:
        raise Declined("its instructions hold the scale")
    if not 1e-30 < formula.scale < 1e30:
        raise Declined("Helium would flush its values to zero")
    memories = [Memory("output", formula.dtype, True), Memory("input", FLOAT32), Memory("ends", INT32)]
    (output, source, _), count, b = map(Pointer.at, memories), variable("count", INDEX), Builder()
    with b.loop("i", count) as i:
        b.store(output + i, formula(source[i]))
    reciprocal = int(np.float32(1 / formula.scale).view(np.int32))
    lines = [
        "push {r4-r7, lr}",
        *load_constant("r4", reciprocal),
        *load_constant("r5", formula.zero_point - formula.dtype.min),
        *load_constant("r6", formula.dtype.min),
        *("movs r7, #1", "vmov.i32 q3, #255", "dlstp.32 lr, r3"),
        *("1: vldrw.32 q0, [r1], #16", "vmul.f32 q1, q0, r4", "vcvtm.s32.f32 q1, q1", "vqadd.s32 q1, q1, r5"),
        *("vmov.i32 q2, #0", "vmax.s32 q1, q1, q2", "vmin.s32 q1, q1, q3", "vldrw.u32 q2, [r2, q1, uxtw #2]"),
        *("vpt.f32 ge, q0, q2", "vaddt.i32 q1, q1, r7", "vadd.i32 q1, q1, r6", "vstrb.32 q1, [r0], #4"),
        *("letp lr, 1b", "pop {r4-r7, pc}"),
    ]
    scale_bits = int(np.float32(formula.scale).view(np.uint32))
    name = f"quantize_{formula.dtype}_{scale_bits:08x}_{formula.zero_point - formula.dtype.min}"
    assembly = Assembly(HELIUM_FLOATS, lines, stack_bytes=20)
    loop = Subroutine(name, "Four elements at a time.", [*memories, count], b.body, assembly)
    ends = np.append(thresholds(formula), np.float32("nan")).view(np.int32)
    return _over_runs("quantize", step, loop, table("ends", ends))


def _runs(step: Map) -> list[Axis]:
    """The axes, if the last is long and consecutive in every view."""
    axes = merged_axes(step.output.shape, [step.output, *step.inputs])
    return axes if axes and axes[-1].extent >= _SHORTEST_RUN and set(axes[-1].strides) == {1} else []


def _over_runs(name: str, step: Map, loop: Subroutine, *tables: Pointer) -> Kernel:
    k, (*outer, run) = KernelBuilder(name), _runs(step)
    with nest(k, outer, operands(k, step.output, step.inputs)) as pointers:
        k.call(loop, *pointers, *tables, setting("count", run.extent))
    return k.finish()
