"""New ops that take the place of an old one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from midge.dtypes import FLOAT32, INT32, UINT8, Array, DType, Shape, dtype_of
from midge.fixedpoint.scales import Arithmetic
from midge.graph import Graph, Op, Quantization, Subgraph, Tensor
from midge.lower import infer_shape, prepare
from midge.ops import definition
from midge.rewrite.draft import rewired
from midge.steps import Program, Workspace, run

Operand: TypeAlias = Tensor | npt.ArrayLike | None
Results: TypeAlias = Tensor | Sequence[Tensor] | None  # None where a rewrite does not apply


class Patch:
    def __init__(self, old: Op, arithmetic: Arithmetic) -> None:
        self.old, self.arithmetic = old, arithmetic
        self.ops: list[Op] = []
        self.is_exact = True  # a rewrite clears it if results can differ in any bit

    def tensor(self, shape: Shape, dtype: DType, quantization: Quantization | None = None) -> Tensor:
        return Tensor(-1, f"{self.old.outputs[0].name}/{len(self.ops)}", dtype, shape, quantization)

    def constant(self, values: npt.ArrayLike, quantization: Quantization | None = None) -> Tensor:
        """An array keeps its type. Python's numbers become int32 or float32."""
        data = np.asarray(values)
        if not isinstance(values, np.ndarray | np.generic):
            data = data.astype(np.float32 if data.dtype.kind == "f" and data.size else np.int32)
        return replace(self.tensor(data.shape, dtype_of(data), quantization), data=data)

    def add(
        self,
        kind: str,
        *inputs: Operand,
        dtype: DType | None = None,
        quantization: Quantization | None = None,
        **options: Any,
    ) -> Tensor:
        """Without `dtype`, the output has the type and the scale of the first input."""
        tensors = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        op = Op(kind, tensors, [], {**definition(kind).defaults, **options})
        if dtype is None:
            dtype, quantization = op.input(0).dtype, quantization or op.input(0).quantization
        op.outputs = [self.tensor((), dtype, quantization)]
        infer_shape(op)
        self.ops.append(op)
        return op.outputs[0]

    def redo(
        self, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor] | None = None, **options: Any
    ) -> list[Tensor]:
        """The old op once more, on other operands."""
        outputs = outputs or [self.tensor(t.shape, t.dtype, t.quantization) for t in self.old.outputs]
        self.ops.append(
            replace(self.old, inputs=inputs, outputs=outputs, options=self.old.options | options, version=1)
        )
        return list(outputs)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return x if x.shape == shape else self.add("RESHAPE", x, shape)

    def slice(self, x: Tensor, axis: int, start: int, count: int) -> Tensor:
        begin, size = [0] * x.rank, list(x.shape)
        begin[axis], size[axis] = start, count
        return x if count == x.shape[axis] else self.add("SLICE", x, begin, size)

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.add("CONCATENATION", *parts, axis=axis)

    def convert(self, kind: str, x: Tensor, dtype: DType, quantization: Quantization | None = None) -> Tensor:
        """A QUANTIZE, DEQUANTIZE or CAST. That of a constant is worked out now."""
        result = self.add(kind, x, dtype=dtype, quantization=quantization)
        if x.data is not None:
            (result.data,) = evaluate(self.ops.pop(), self.arithmetic)
        return result

    def labelled(self, x: Tensor) -> Tensor:
        """Plain bytes get a scale of 1, for TFLM reads uint8 only in QUANTIZE and DEQUANTIZE."""
        if x.dtype is not UINT8 or x.quantization:
            return x
        return self.add("RESHAPE", x, x.shape, quantization=Quantization(1.0))

    def real(self, x: Tensor) -> Tensor:
        return self.convert("DEQUANTIZE", x, FLOAT32)

    def finish(self, results: Tensor | Sequence[Tensor]) -> list[Op]:
        """The new ops, made to write the old one's outputs."""
        written, final = {tensor for op in self.ops for tensor in op.outputs}, dict[Tensor, Tensor]()
        for result, output in zip(
            [results] if isinstance(results, Tensor) else results, self.old.outputs, strict=True
        ):
            if result in written and (result.shape, result.quantization) == (
                output.shape,
                output.quantization,
            ):
                final[result] = output
            else:
                self.ops.append(Op("RESHAPE", [result, shape_operand(output)], [output]))
        return [rewired(op, final) for op in self.ops]


def shape_operand(tensor: Tensor) -> Tensor:
    return Tensor(-1, f"{tensor.name}/shape", INT32, (tensor.rank,), data=np.array(tensor.shape, np.int32))


def prepare_alone(op: Op, arithmetic: Arithmetic) -> Program:
    fed = [tensor for tensor in op.inputs if tensor and tensor.data is None and not tensor.is_variable]
    return prepare(Graph([Subgraph(ops=[op], inputs=fed)]), arithmetic)


def evaluate(op: Op, arithmetic: Arithmetic, given: Mapping[Tensor, Array] | None = None) -> list[Array]:
    """Its outputs. An input that is neither constant nor given must not matter, as for SHAPE."""
    program, workspace = prepare_alone(op, arithmetic), Workspace()
    for tensor, values in (given or {}).items():
        workspace[program.tensors[tensor]][...] = values
    run(program.body, workspace)
    return [np.array(workspace[program.tensors[tensor]]).view(tensor.dtype.numpy) for tensor in op.outputs]
