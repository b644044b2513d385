"""What the plans of convolution, dense and depthwise kernels have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from midge.ir import Pointer
from midge.kernels.cpu.simd.epilogue import Finish
from midge.kernels.cpu.simd.input_packing import InputPacking
from midge.kernels.cpu.simd.sharing import Tables
from midge.kernels.kernel import KernelBuilder


@dataclass(frozen=True)
class LayerPlan(ABC):
    """Its tables are "weights", "padding" and those of its `Finish`."""

    packing: InputPacking
    finish: Finish

    @property
    def may_recur(self) -> bool:
        return self.finish.may_recur

    @abstractmethod
    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None: ...
