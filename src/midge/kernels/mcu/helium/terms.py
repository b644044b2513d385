"""Reductions of any integer formula along a last axis: SOFTMAX's sums, SVDF's filters, and those on int16."""

from midge.dtypes import INT32
from midge.ir import setting
from midge.isa import Target
from midge.kernels.common.loops import kept_and_reduced, nest, operands, reduction_axes
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.helium.formulas import VectorLoop
from midge.steps import Reduce

_SHORTEST_RUN = 8


def reduce_terms(step: Reduce, target: Target) -> Kernel | None:
    kept, reduced = kept_and_reduced(reduction_axes(step))
    if len(reduced) != 1 or reduced[0].extent < _SHORTEST_RUN or step.accumulator.is_float:
        return None
    inputs = [(view.dtype, stride) for view, stride in zip(step.inputs, reduced[0].strides[1:], strict=True)]
    k = KernelBuilder("reduce_terms")
    pointers, total = operands(k, step.output, step.inputs), k.array("total", INT32, 1)
    combine = VectorLoop(step.term, inputs, step.combine, step.is_updatable).prepare(k)
    with nest(k, kept, pointers) as (output, *sources):
        combine(total, sources, setting("length", reduced[0].extent))
        k.store(output, step.finish(total[0].to(step.accumulator)))
    return k.finish()
