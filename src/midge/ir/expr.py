"""Typed expressions, in which all arithmetic is written.

Integers wrap, nothing is promoted unasked, and a scalar that meets a vector is repeated across it.
So one Python function over `Expr` gives NumPy results, scalar code and vector code.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from midge.dtypes import BOOL, INDEX, Array, DType, dtype_of

Operand: TypeAlias = "Expr | int | float"


@dataclass(eq=False)
class Expr:
    dtype: DType
    lanes: int
    args: tuple[Expr, ...]

    def __add__(self, other: Operand) -> Expr:
        return binary("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return binary("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return binary("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        """As in C, an integer quotient is rounded towards zero. An integer divisor must be positive."""
        return binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return binary("div", other, self)

    def __lshift__(self, other: Operand) -> Expr:
        """A shift count must be less than the type's width, and not negative."""
        return binary("shl", self, other)

    def __rlshift__(self, other: Operand) -> Expr:
        return binary("shl", other, self)

    def __rshift__(self, other: Operand) -> Expr:
        return binary("shr", self, other)

    def __and__(self, other: Operand) -> Expr:
        return binary("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return binary("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return binary("xor", self, other)

    def __neg__(self) -> Expr:
        return self * -1 if self.dtype.is_float else 0 - self

    def __lt__(self, other: Operand) -> Expr:
        return compare("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return compare("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return compare("gt", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return compare("ge", self, other)

    def equals(self, other: Operand) -> Expr:
        return compare("eq", self, other)

    def differs(self, other: Operand) -> Expr:
        return compare("ne", self, other)

    def to(self, dtype: DType) -> Expr:
        """Convert. Integers wrap; a float is rounded towards zero and must fit."""
        if dtype is self.dtype:
            return self
        return self.differs(0) if dtype is BOOL else Convert(dtype, self.lanes, (self,))

    def bits_as(self, dtype: DType) -> Expr:
        """Read the same bytes as another type, with as many lanes as they fill."""
        if dtype is self.dtype:
            return self
        return Bitcast(dtype, self.lanes * self.dtype.size // dtype.size, (self,))

    def __bool__(self) -> bool:
        raise TypeError("an Expr has no value until run time: use select() or Builder.when()")


@dataclass(eq=False)
class Const(Expr):
    value: Any  # a Python number, or an array with one element for each lane


@dataclass(eq=False)
class Setting(Expr):
    """A named constant of one layer.

    Native code folds it in. C reads it from the layer's record, so that layers can share a kernel.
    """

    name: str
    value: int | float
    is_size: bool  # it follows from the model's architecture, so retraining leaves it as it is


@dataclass(eq=False)
class Var(Expr):
    name: str


# The ops of Binary and Compare, as both C and Python spell them.
SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "shl": "<<",
    "shr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}


@dataclass(eq=False)
class Binary(Expr):
    op: str


@dataclass(eq=False)
class Compare(Expr):
    op: str


class Select(Expr):
    pass


class Convert(Expr):
    pass


class Bitcast(Expr):
    pass


class LeadingZeros(Expr):
    pass


class Splat(Expr):
    pass


@dataclass(eq=False)
class Shuffle(Expr):
    indices: tuple[int, ...]  # into the lanes of the arguments, laid end to end


@dataclass(eq=False)
class Intrinsic(Expr):
    """One machine instruction, by the name that the target's compiler knows."""

    name: str


@dataclass(eq=False)
class Apply(Expr):
    """A call of a named primitive, which a target may replace and C prints as a function."""

    primitive: Primitive
    expansion: Expr


@dataclass(eq=False)
class Load(Expr):
    """Consecutive lanes from a scalar index, or one lane for each lane of a vector index."""

    memory: Memory


@dataclass(eq=False)
class Memory:
    """A named array. With `data` it is a constant table."""

    name: str
    dtype: DType
    writable: bool = False
    data: Array | None = None


@dataclass(frozen=True)
class Pointer:
    memory: Memory
    offset: Expr

    @classmethod
    def at(cls, memory: Memory, offset: int = 0) -> Pointer:
        return cls(memory, const(offset, INDEX))

    def __add__(self, elements: Expr | int) -> Pointer:
        return Pointer(self.memory, self.offset + elements)

    def __getitem__(self, index: Expr | int) -> Expr:
        position = self.offset + (index.to(INDEX) if isinstance(index, Expr) else index)
        return Load(self.memory.dtype, position.lanes, (position,), self.memory)

    def load(self, lanes: int, dtype: DType | None = None) -> Expr:
        """Load from any alignment, reading the bytes as `dtype` if one is given."""
        return Load(dtype or self.memory.dtype, lanes, (self.offset,), self.memory)


class Primitive:
    """Decorates a function over expressions so that its calls stay recognisable."""

    def __init__(self, expand: Callable[..., Expr]) -> None:
        self.expand = expand
        self.name = expand.__name__
        self.__doc__ = expand.__doc__

    def __call__(self, first: Expr, *rest: Operand) -> Expr:
        args = _widen(first, *(as_expr(operand, first.dtype) for operand in rest))
        expansion = self.expand(*args)
        return Apply(expansion.dtype, expansion.lanes, args, self, expansion)


def const(value: Any, dtype: DType) -> Expr:
    return Const(dtype, 1, (), _scalar(value, dtype))


def setting(name: str, value: Any, dtype: DType = INDEX, is_size: bool = False) -> Expr:
    return Setting(dtype, 1, (), name, _scalar(value, dtype), is_size or dtype is INDEX)


def table(name: str, data: Array) -> Pointer:
    return Pointer.at(Memory(name, dtype_of(data), data=np.ascontiguousarray(data).ravel()))


def variable(name: str, dtype: DType, lanes: int = 1) -> Var:
    return Var(dtype, lanes, (), name)


def as_expr(operand: Operand, dtype: DType) -> Expr:
    return operand if isinstance(operand, Expr) else const(operand, dtype)


def splat(value: Expr, lanes: int) -> Expr:
    if value.lanes == lanes:
        return value
    if value.lanes != 1:
        raise TypeError(f"{value.lanes} lanes meet {lanes}")
    return Splat(value.dtype, lanes, (value,))


def binary(op: str, left: Operand, right: Operand) -> Expr:
    a, b = _unify(left, right)
    if not a.dtype.is_float:
        if isinstance(a, Const) and isinstance(b, Const) and a.dtype is INDEX and op in _INDEX_FOLDS:
            return const(_INDEX_FOLDS[op](a.value, b.value), INDEX)
        if _is_number(b, _NEUTRAL.get(op)):
            return a
        if op in ("add", "mul") and _is_number(a, _NEUTRAL[op]):
            return b
        if op == "mul" and a.dtype is INDEX and (_is_number(a, 0) or _is_number(b, 0)):
            return const(0, INDEX)
    a, b = _widen(a, b)
    return Binary(a.dtype, a.lanes, (a, b), op)


def compare(op: str, left: Operand, right: Operand) -> Expr:
    a, b = _widen(*_unify(left, right))
    return Compare(BOOL, a.lanes, (a, b), op)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    args = _widen(condition, *_unify(if_true, if_false))
    return Select(args[1].dtype, args[1].lanes, args)


def minimum(a: Operand, b: Operand) -> Expr:
    """`b < a ? b : a`, so a NaN in `a` is kept and one in `b` is skipped."""
    return binary("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    """`b > a ? b : a`, so a NaN in `a` is kept and one in `b` is skipped."""
    return binary("max", a, b)


def clamp(value: Expr, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(value, low), high)


def leading_zeros(value: Expr) -> Expr:
    """The zero bits above the highest one bit of a positive value."""
    return LeadingZeros(value.dtype, value.lanes, (value,))


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each node of some expressions once, arguments first. A primitive counts as one node."""
    seen: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        for arg in node.args:
            if arg not in seen:
                visit(arg)
        seen[node] = None

    for root in roots:
        if root not in seen:
            visit(root)
    return iter(seen)


_NEUTRAL = {"add": 0, "sub": 0, "shl": 0, "shr": 0, "or": 0, "xor": 0, "mul": 1, "div": 1}
_INDEX_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


def _scalar(value: Any, dtype: DType) -> int | float:
    if dtype.is_float:
        return float(dtype.numpy.type(value))
    if int(value) != value or not dtype.min <= value <= dtype.max:
        raise TypeError(f"{value} is no {dtype}")
    return int(value)


def _is_number(value: Expr, number: int | None) -> bool:
    return isinstance(value, Const) and value.lanes == 1 and value.value == number


def _unify(left: Operand, right: Operand) -> tuple[Expr, Expr]:
    dtype = next((side.dtype for side in (left, right) if isinstance(side, Expr)), INDEX)
    a, b = as_expr(left, dtype), as_expr(right, dtype)
    if a.dtype is not b.dtype:
        raise TypeError(f"{a.dtype} meets {b.dtype}: convert one of them")
    return a, b


def _widen(*values: Expr) -> tuple[Expr, ...]:
    lanes = max(value.lanes for value in values)
    return tuple(splat(value, lanes) for value in values)
