"""What the plans of convolution, dense and depthwise kernels have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from midge.dtypes import Array
from midge.ir import Pointer
from midge.kernels.cpu.simd.byte_ops import ByteOp
from midge.kernels.cpu.simd.epilogue import Finish
from midge.kernels.cpu.simd.input_packing import Band, InputPacking
from midge.kernels.cpu.simd.sharing import Tables, shared_kernel
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Conv


@dataclass(frozen=True)
class LayerPlan(ABC):
    """Its tables are "weights", "padding" and those of its `Finish`."""

    packing: InputPacking
    finish: Finish

    @property
    def may_recur(self) -> bool:
        return self.finish.may_recur

    def followed_by(self, op: ByteOp) -> Self:
        return replace(self, finish=replace(self.finish, tail=(*self.finish.tail, op)))

    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None:
        with self.packing.bands(k, inputs[0], tables["padding"]) as band:
            self.write_band(k, band, output, tables)

    @abstractmethod
    def write_band(self, k: KernelBuilder, band: Band, output: Pointer, tables: Tables) -> None: ...


class Planned(NamedTuple):
    plan: LayerPlan
    tables: dict[str, Array]

    def kernel(self, name: str, step: Conv) -> Kernel:
        return shared_kernel(name, self.plan, step.output, [step.input], self.tables)
