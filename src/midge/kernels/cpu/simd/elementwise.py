"""ADD, MUL and tables on whole tensors of bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

from midge.ir import Pointer
from midge.isa import Simd, Target
from midge.kernels.common.loops import power_of_two_within
from midge.kernels.cpu.simd.byte_ops import ByteOp, Fitted, fit_add, fit_lookup, fit_multiply
from midge.kernels.cpu.simd.sharing import Tables, shared_kernel
from midge.kernels.cpu.simd.stores import registers_of
from midge.kernels.cpu.vector.elementwise import MapAxes, each_vector, map_axes, require_run
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Map


def add(step: Map, target: Target) -> Kernel | None:
    return _kernel("add", step, target.simd, fit_add(step, target.simd))


def multiply(step: Map, target: Target) -> Kernel | None:
    return _kernel("multiply", step, target.simd, fit_multiply(step, target.simd))


def lookup(step: Map, target: Target) -> Kernel | None:
    return _kernel("lookup", step, target.simd, fit_lookup(step, target.simd))


def _kernel(name: str, step: Map, simd: Simd, fitted: Fitted | None) -> Kernel | None:
    if fitted is None:
        return None
    require_run(step, simd.lanes)
    return shared_kernel(
        name, MapPlan(simd, map_axes(step), fitted.op), step.output, step.inputs, fitted.tables
    )


@dataclass(frozen=True)
class MapPlan:
    simd: Simd
    axes: MapAxes
    op: ByteOp
    may_recur = True

    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None:
        registers = {name: k.let(name, load) for name, load in registers_of(self.simd, tables).items()}
        lanes = min(self.simd.bytes, power_of_two_within(self.axes.run.extent))
        with each_vector(k, self.axes, [output, *inputs], lanes) as (to, values):
            k.store(to, self.op(values, registers))
