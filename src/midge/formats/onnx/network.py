"""The TFLite ops that have been emitted so far."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from midge import limits
from midge.dtypes import BOOL, FLOAT32, INT32, Array, DType, Shape, opaque
from midge.errors import UnsupportedError
from midge.formats.onnx.layout import Layout, permuted
from midge.graph import Op, Quantization, Tensor, check_shape

_MAX_RANK, _MAX_TRANSPOSE_RANK = 6, 5  # of TFLM
_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has no version 1
_STRING = opaque("string")


class Network:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.label = ""  # names the tensors that are made next
        self.notes: list[str] = []  # for the user
        self.producers: dict[Tensor, Op] = {}
        self.steps: dict[Tensor, Array] = {}  # the scale of each element of a dequantized constant
        self._arranged: dict[tuple[Tensor, Layout], Tensor] = {}
        self._constant_bytes = 0

    def tensor(self, shape: Sequence[int], dtype: DType, quantization: Quantization | None = None) -> Tensor:
        extents = tuple(map(int, shape))
        check_shape(extents, dtype, "a tensor")
        return Tensor(0, self.label, dtype, extents, quantization)

    def constant(self, data: npt.ArrayLike, steps: Array | None = None) -> Tensor:
        """Its data keeps ONNX's type, for folding, until the graph is finished."""
        array = np.asarray(data)
        tensor = self.tensor(array.shape, narrowed(array.dtype))
        self.spend(array.nbytes)
        tensor.data = array
        if steps is not None:
            self.steps[tensor] = np.broadcast_to(steps, array.shape)
        return tensor

    def spend(self, size: int) -> None:
        """Count bytes of constants, which bounds the time and the memory that folding takes."""
        self._constant_bytes += size
        limits.CONSTANT_BYTES.check(
            self._constant_bytes, f"the constants take {self._constant_bytes:,} bytes"
        )

    def add(self, kind: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: Any) -> None:
        limits.OPS.check(len(self.ops) + 1, f"the model becomes {len(self.ops) + 1:,} ops or more")
        for tensor in (*inputs, *outputs):
            if tensor.rank > _MAX_RANK or tensor.size == 0 or tensor.dtype is _STRING:
                cause = "strings" if tensor.dtype is _STRING else "an empty tensor"
                raise UnsupportedError(f"a rank above {_MAX_RANK}" if tensor.rank > _MAX_RANK else cause)
        self.ops.append(Op(kind, list(inputs), list(outputs), options, version=_FIRST_VERSIONS.get(kind, 1)))
        self.producers |= dict.fromkeys(outputs, self.ops[-1])

    def emit(
        self,
        kind: str,
        inputs: Sequence[Tensor | npt.ArrayLike],
        shape: Sequence[int],
        dtype: DType | None = None,
        quantization: Quantization | None = None,
        **options: Any,
    ) -> Tensor:
        """Add an op with one output, which has the first input's type unless another is given."""
        operands = [each if isinstance(each, Tensor) else self.constant(each) for each in inputs]
        output = self.tensor(shape, dtype or operands[0].dtype, quantization)
        self.add(kind, operands, [output], **options)
        return output

    def move(
        self, kind: str, x: Tensor, table: npt.ArrayLike | Tensor, shape: Shape, **options: Any
    ) -> Tensor:
        """An op that TFLM has for floats alone. Other types pass through float32 where that is exact."""
        is_small = x.dtype is INT32 and x.data is not None and np.abs(x.data).max() <= 2**24
        if x.dtype is not BOOL and not is_small:
            return self.emit(kind, [x, table], shape, **options)
        return self.cast(self.emit(kind, [self.cast(x, FLOAT32), table], shape, **options), x.dtype)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype is dtype:
            return x
        if x.data is not None:
            return self.constant(x.data.astype(dtype.numpy))
        if dtype is BOOL:  # the older TFLM has no CAST to bool
            return self.emit("NOT_EQUAL", [x, np.zeros((), x.dtype.numpy)], x.shape, BOOL)
        return self.emit("CAST", [x], x.shape, dtype)

    def arranged(self, x: Tensor, layout: Layout) -> Tensor:
        """A tensor with the layout's shape, and its elements in ONNX's order."""
        if layout.is_dense and x.shape == layout.shape:
            return x
        if (x, layout) not in self._arranged:
            if x.data is not None:
                steps = layout.read(self.steps[x]) if x in self.steps else None
                self._arranged[x, layout] = self.constant(layout.read(x.data), steps)
            elif layout.is_dense:
                self._arranged[x, layout] = self._reshaped(x, layout.shape)
            else:
                self._arranged[x, layout] = self.reshaped(self._transposed(x, layout), layout.shape)
        return self._arranged[x, layout]

    def reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        return self.arranged(x, Layout.dense(shape))

    def copied(self, x: Tensor, shape: Shape) -> Tensor:
        return self.emit("RESHAPE", [x, shape] if shape else [x], shape)

    def _reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        if (op := self.producers.get(x)) and op.kind == "RESHAPE":
            return self.reshaped(operands_of(op)[0], shape)
        return self.copied(x, shape)

    def _transposed(self, x: Tensor, layout: Layout) -> Tensor:
        # The tensor's own axes will often do, which saves a RESHAPE on each side.
        own = Layout.dense(x.shape)
        for order in itertools.permutations(range(x.rank)) if x.rank <= _MAX_TRANSPOSE_RANK else ():
            if permuted(x.shape, order) == layout.shape and own.transposed(order) == layout:
                return self.move("TRANSPOSE", x, order, layout.shape)
        sizes, wanted = layout.stored_sizes, layout.permutation
        if len(sizes) <= _MAX_TRANSPOSE_RANK:
            return self.move("TRANSPOSE", self.reshaped(x, sizes), wanted, permuted(sizes, wanted))
        axes = list(range(len(sizes)))
        for place, axis in enumerate(wanted):  # too many for TFLM, so they go to their places one by one
            if (now := axes.index(axis)) != place:
                a, b, c = (
                    math.prod(permuted(sizes, part)) for part in (axes[:place], axes[place:now], [axis])
                )
                d = x.size // (a * b * c)
                x = self.move("TRANSPOSE", self.reshaped(x, (a, b, c, d)), [0, 2, 1, 3], (a, c, b, d))
                axes.insert(place, axes.pop(now))
        return x

    def prune(self, outputs: Sequence[Tensor]) -> None:
        """Drop the ops that the outputs do not need."""
        needed, kept = set(outputs), []
        for op in reversed(self.ops):
            if needed.intersection(op.outputs):
                needed.update(operands_of(op))
                kept.append(op)
        self.ops = kept[::-1]

    def readers(self, outputs: Sequence[Tensor]) -> dict[Tensor, list[Op]]:
        """The ops that read each tensor. The model's outputs have a stand-in among them."""
        readers = defaultdict(list)
        for op in (*self.ops, Op("OUTPUT", outputs, [])):
            for tensor in operands_of(op):
                readers[tensor].append(op)
        return readers


def operands_of(op: Op) -> list[Tensor]:
    return [tensor for tensor in op.inputs if tensor]


def narrowed(dtype: np.dtype[Any]) -> DType:
    """The type in which TFLM computes with values of this one."""
    if dtype.kind in "OSU":
        return _STRING
    return BOOL if dtype.kind == "b" else INT32 if "int" in dtype.name else FLOAT32
