"""Kernels in portable vectors of any width."""

from midge import steps
from midge.isa import Backend, KernelFamily
from midge.kernels.cpu.vector.convolution import direct_convolution
from midge.kernels.cpu.vector.elementwise import elementwise, indexed, pad, routine
from midge.kernels.cpu.vector.pool import pool
from midge.kernels.cpu.vector.reduce import reduce_columns, reduce_runs
from midge.kernels.cpu.vector.scan import scan_columns, scan_rows
from midge.kernels.cpu.vector.transpose import transpose

VECTOR_KERNELS = KernelFamily(
    None,
    Backend.LLVM,
    {
        steps.Conv: [direct_convolution],
        steps.IndexedMap: [indexed],
        steps.Map: [transpose, elementwise],
        steps.Pad: [pad],
        steps.Pool: [pool],
        steps.Reduce: [reduce_runs, reduce_columns],
        steps.Routine: [routine],
        steps.Scan: [scan_rows, scan_columns],
    },
)
