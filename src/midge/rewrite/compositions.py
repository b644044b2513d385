"""Ops that TFLM lacks, or lacks for a type, built from those that it has."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from midge.dtypes import BOOL, FLOAT32, INT8, INT32, NUMERIC_TYPES, DType
from midge.graph import Op, Tensor
from midge.lower.scales import passed_on
from midge.rewrite.draft import is_pure, rewired
from midge.rewrite.patch import Patch, Results, evaluate

# GELU is x * logistic(x * P(x * x)). These are P's coefficients, the constant first. Those for the exact
# form are a minimax fit, within 7e-8 of it.
_GELU = (
    1.59576854,
    7.26682983e-2,
    -6.60534641e-5,
    -1.10546755e-4,
    7.94813895e-6,
    -2.67566238e-7,
    3.62785094e-9,
)
_TANH_GELU = (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi))

_TABLED = ("GELU", "EXP", "LOG", "SQRT", "RELU_N1_TO_1", "RELU_0_TO_1")
_GATHERED = ("TRANSPOSE", "STRIDED_SLICE", "REVERSE_V2", "BATCH_TO_SPACE_ND", "BROADCAST_TO")
_MOST_GATHERED = 2**16  # elements, each with an index of four bytes in flash
_HIGHEST_POWER = 2**10


def as_table(p: Patch, op: Op) -> Results:
    x, y = op.input(0), op.outputs[0]
    if op.kind not in _TABLED or x.dtype is not INT8:
        return None
    every = p.constant(np.arange(INT8.min, INT8.max + 1, dtype=np.int8), x.quantization)
    (table,) = evaluate(rewired(op, {x: every, y: replace(y, shape=every.shape)}), p.arithmetic)
    places = p.add("ADD", p.convert("CAST", x, INT32), -INT8.min)
    return p.add("GATHER", p.constant(table, y.quantization), places)


def as_gather(p: Patch, op: Op) -> Results:
    """For a rank or an option that TFLM lacks. Moving the elements' numbers shows where each comes from."""
    x, y = op.input(0), op.outputs[0]
    is_fixed = all(tensor is None or tensor.data is not None for tensor in op.inputs[1:])
    if op.kind not in _GATHERED or not is_fixed or max(x.size, y.size) > _MOST_GATHERED:
        return None
    numbers = p.constant(np.arange(x.size, dtype=np.int32).reshape(x.shape))
    (places,) = evaluate(rewired(op, {x: numbers, y: p.tensor(y.shape, INT32)}), p.arithmetic)
    return p.add("GATHER", p.reshape(x, x.size), places.ravel(), quantization=y.quantization)


def compose(p: Patch, op: Op) -> Results:
    if op.kind in _COMPOSITIONS and op.input(0).dtype in _COMPOSITIONS[op.kind][0]:
        return _COMPOSITIONS[op.kind][1](p, op)
    if is_pure(op) and (moved := passed_on(op)) and moved[0].dtype is BOOL:
        inputs = [p.convert("CAST", x, INT8) if x and x in moved else x for x in op.inputs]
        results = p.redo(inputs, [p.tensor(y.shape, INT8) for y in op.outputs])
        return [p.convert("CAST", result, BOOL) for result in results]
    return None


def _gelu(p: Patch, op: Op) -> Results:
    x, p.is_exact = op.input(0), False
    constant, *middle, highest = _TANH_GELU if op.options.get("approximate") else _GELU
    square = p.add("MUL", x, x)
    total = p.add("MUL", square, highest)
    for coefficient in reversed(middle):
        total = p.add("MUL", p.add("ADD", total, coefficient), square)
    return p.add("MUL", x, p.add("LOGISTIC", p.add("MUL", p.add("ADD", total, constant), x)))


def _power(p: Patch, op: Op) -> Results:
    """A logarithm serves only where the base cannot be negative, or the result would be NaN if it were."""
    x, y = op.input(0), op.input(1)
    p.is_exact = x.dtype is INT32
    if x.dtype is FLOAT32 and x.data is not None and (x.data > 0).all():
        return p.add("EXP", p.add("MUL", y, np.asarray(np.log(x.data))))
    if y.data is None or x.size != op.outputs[0].size:
        return None
    exponent, *others = np.unique(y.data).tolist()
    if not others and abs(exponent) == 0.5:
        return p.add("SQRT" if exponent > 0 else "RSQRT", x)
    if (y.data % 1 != 0).all():
        return p.add("EXP", p.add("MUL", p.add("LOG", x), y))
    if others or not 0 < abs(exponent) <= _HIGHEST_POWER:
        return None
    result = x
    for bit in f"{int(abs(exponent)):b}"[1:]:
        result = p.add("MUL", result, result)
        result = p.add("MUL", result, x) if bit == "1" else result
    return result if exponent > 0 else p.add("DIV", 1.0, result)


def _clamp(low: float, p: Patch, op: Op) -> Results:
    return p.add("MINIMUM", p.add("MAXIMUM", op.input(0), low), 1.0)


def _sign(p: Patch, op: Op) -> Results:
    x, p.is_exact = op.input(0), op.input(0).dtype is INT32  # NaN gives 0
    tests = (p.add(kind, x, x.dtype.numpy.type(0), dtype=BOOL) for kind in ("GREATER", "LESS"))
    return p.add("SUB", *(p.convert("CAST", test, x.dtype) for test in tests))


def _floor_division(p: Patch, op: Op) -> Tensor:
    """DIV truncates, which is one too high where the remainder and the divisor differ in sign."""
    x, y = op.input(0), op.input(1)
    quotient = p.add("DIV", x, y)
    remainder = p.add("SUB", x, p.add("MUL", quotient, y))
    sign = p.add("MINIMUM", p.add("MAXIMUM", y, -1), 1)
    is_high = p.add("LESS", p.add("MUL", remainder, sign), 0, dtype=BOOL)
    return p.add("SUB", quotient, p.convert("CAST", is_high, INT32))


def _floor_remainder(p: Patch, op: Op) -> Results:
    return p.add("SUB", op.input(0), p.add("MUL", _floor_division(p, op), op.input(1)))


def _select(p: Patch, op: Op) -> Results:
    """SELECT's condition may be a vector, which picks along the first axis."""
    condition, x, y = map(op.input, range(3))
    if op.kind == "SELECT" and condition.rank == 1:
        condition = p.reshape(condition, condition.size, *[1] * (x.rank - 1))
    if x.dtype is INT32:  # any wrapping cancels
        return p.add("ADD", y, p.add("MUL", p.convert("CAST", condition, INT32), p.add("SUB", x, y)))
    if op.kind == "SELECT":
        return p.add("SELECT_V2", condition, x, y, dtype=x.dtype, quantization=op.outputs[0].quantization)
    return None


def _tile(p: Patch, op: Op) -> Results:
    x, shape = op.input(0), op.outputs[0].shape
    for axis, (extent, wanted) in enumerate(zip(op.input(0).shape, shape, strict=True)):
        if wanted > extent:
            outer = math.prod(shape[:axis])
            x = p.reshape(x, outer, 1, x.size // outer)
            x = p.add("BROADCAST_TO", x, [outer, wanted // extent, x.shape[2]])
    return x


def _one_hot(p: Patch, op: Op) -> Results:
    indices, y = op.input(0), op.outputs[0]
    axis = op.options.get("axis", 0) % y.rank
    classes = np.arange(y.shape[axis], dtype=indices.dtype.numpy).reshape(-1, 1)
    spread = p.reshape(indices, math.prod(y.shape[:axis]), 1, math.prod(y.shape[axis + 1 :]))
    is_hot = p.add("EQUAL", spread, classes, dtype=BOOL)
    return p.add("SELECT_V2", is_hot, *op.inputs[2:], dtype=y.dtype, quantization=y.quantization)


def _any(p: Patch, op: Op) -> Results:
    is_none = p.add("REDUCE_ALL", p.add("LOGICAL_NOT", op.input(0)), op.input(1), **op.options)
    return p.add("LOGICAL_NOT", is_none)


def _product(p: Patch, op: Op) -> Results:
    """One half of an axis times the other, until one element is left."""
    x, axes = op.input(0), op.input(1).data
    if axes is None or not x.size:
        return None
    p.is_exact, shape = x.dtype is INT32, list(x.shape)
    for axis in {axis % len(shape) for axis in axes.ravel().tolist() if shape}:
        x = p.reshape(x, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        while (half := x.shape[1] // 2) > 0:
            odd = [p.slice(x, 1, 2 * half, 1)] if x.shape[1] % 2 else []
            x = p.join([p.add("MUL", p.slice(x, 1, 0, half), p.slice(x, 1, half, half)), *odd], 1)
        shape[axis] = 1
    return x


def _in_halves(p: Patch, op: Op) -> Results:
    """For an op that moves float32 but not int32. A float32 holds half of an int32 exactly."""
    high = p.add("DIV", op.input(0), 2**16)
    halves = []
    for half in (high, p.add("SUB", op.input(0), p.add("MUL", high, 2**16))):
        inputs = [p.convert("CAST", half, FLOAT32), *op.inputs[1:]]
        (moved,) = p.redo(inputs, [p.tensor(op.outputs[0].shape, FLOAT32)])
        halves.append(p.convert("CAST", moved, INT32))
    return p.add("ADD", p.add("MUL", halves[0], 2**16), halves[1])


def _pad_first(p: Patch, op: Op) -> Results:
    """TFLM's SPACE_TO_BATCH_ND pads with whatever its arena held."""
    x, paddings = op.input(0), op.input(2).data
    if paddings is None or not paddings.any():
        return None
    margins = np.pad(paddings.reshape(-1, 2), [(1, x.rank - 1 - paddings.size // 2), (0, 0)])
    return p.redo([p.add("PAD", x, margins), op.input(1), p.constant(np.zeros_like(paddings))])


_NUMBERS = (FLOAT32, INT32)
# For each op, the types of first input that its composition takes.
_COMPOSITIONS: dict[str, tuple[Collection[DType], Callable[[Patch, Op], Results]]] = {
    "ABS": ([INT32], lambda p, op: p.add("MAXIMUM", op.input(0), p.add("SUB", 0, op.input(0)))),
    "ADD_N": (_NUMBERS, lambda p, op: reduce(partial(p.add, "ADD"), filter(None, op.inputs))),
    "EXPAND_DIMS": ([INT32, BOOL], lambda p, op: op.input(0)),
    "FLOOR_DIV": ([INT32], _floor_division),
    "FLOOR_MOD": ([INT32], _floor_remainder),
    "GELU": ([FLOAT32], _gelu),
    "NEG": ([INT32], lambda p, op: p.add("SUB", 0, op.input(0))),
    "ONE_HOT": ([INT32], _one_hot),
    "POW": (_NUMBERS, _power),
    "REDUCE_ANY": ([BOOL], _any),
    "REDUCE_PROD": (_NUMBERS, _product),
    "RELU_0_TO_1": ([FLOAT32], partial(_clamp, 0.0)),
    "RELU_N1_TO_1": ([FLOAT32], partial(_clamp, -1.0)),
    "SELECT": ([BOOL], _select),
    "SELECT_V2": ([BOOL], _select),
    "SIGN": (_NUMBERS, _sign),
    "SPACE_TO_BATCH_ND": ([FLOAT32, INT8], _pad_first),
    "TILE": (NUMERIC_TYPES, _tile),
    **dict.fromkeys(("GATHER", "GATHER_ND", "MIRROR_PAD", "TRANSPOSE"), ([INT32], _in_halves)),
}
