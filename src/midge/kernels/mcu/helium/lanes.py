"""Translates an integer formula to Helium instructions on four 32-bit lanes, with no registers yet.

A lane holds its value extended to 32 bits. What is the same in every lane is left for C to work out, and
comes in as a *number*. Each value also has a meaning in the IR, of which the loop's portable twin is made.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from midge.dtypes import BOOL, INDEX, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, DType
from midge.fixedpoint import rounding
from midge.ir import Expr, Memory, Pointer, const, leading_zeros, select, variable
from midge.ir import expr as e
from midge.ir.bounds import Bounds
from midge.kernels.kernel import Declined

LOADS = {INT8: "b.s32", UINT8: "b.u32", BOOL: "b.u32", INT16: "h.s32", UINT16: "h.u32"}
LOADS |= {INT32: "w.u32", UINT32: "w.u32"}
_EXTENSIONS = {INT8: ("s8", "s16"), UINT8: ("u8", "u16"), INT16: ("s16",), UINT16: ("u16",)}
_ARITHMETIC = {"add": "vadd.i32", "sub": "vsub.i32", "mul": "vmul.i32"}
_BITWISE = {"and": "vand", "or": "vorr", "xor": "veor"}


@dataclass(eq=False)
class Value:
    meaning: Expr  # an int32
    number: int | None = None  # its index, if it is a number


class Operation(NamedTuple):
    """In `lines`, {0} is the result and {1} onwards the operands."""

    result: Value
    lines: list[str]
    operands: tuple[Value, ...] = ()
    takes_scalar: bool = False  # for its last operand
    memory: Memory | None = None  # which it loads from, through the pointer {at}


class Lanes:
    def __init__(self, inputs: Mapping[e.Var, tuple[Memory, int]], is_updatable: bool) -> None:
        """Each input that differs between lanes, with its memory and its stride."""
        self._inputs, self._bounds, self._is_updatable = inputs, Bounds(), is_updatable
        self._values: dict[Expr, Value] = {}
        self._by_key: dict[object, Value] = {}
        self._varies: dict[Expr, bool] = {}
        self.numbers: list[Expr] = []
        self.strides: dict[Value, Value] = {}  # for each vector of a gather's offsets
        self.operations: list[Operation] = []
        self.numbers_memory, self.counter = Memory("numbers", INT32), variable("i", INDEX)

    def result(self, node: Expr, narrows: bool) -> Value:
        """If a store `narrows` it, a last conversion is left out."""
        for each in () if self._is_updatable else e.walk([node]):
            self._note_bounds(each)
        is_conversion = isinstance(node, e.Convert) and node.args[0].dtype in LOADS and node.dtype is not BOOL
        return self._value(node.args[0] if narrows and is_conversion else node)

    def _note_bounds(self, node: Expr) -> None:
        if isinstance(node, e.Setting) and not node.dtype.is_float:
            self._bounds.known[node] = (int(node.value), int(node.value))
        elif isinstance(node, e.Load) and node.dtype in LOADS and (data := node.memory.data) is not None:
            self._bounds.known[node] = (int(data.min()), int(data.max()))

    def _is_varying(self, node: Expr) -> bool:
        if node not in self._varies:
            self._varies[node] = node in self._inputs or any(map(self._is_varying, node.args))
        return self._varies[node]

    def _number(self, node: Expr | int) -> Value:
        node = const(node, INT32) if isinstance(node, int) else node
        key = (node.value, node.dtype) if isinstance(node, e.Const) else node
        if key not in self._by_key:
            self._by_key[key] = Value(Pointer.at(self.numbers_memory)[len(self.numbers)], len(self.numbers))
            self.numbers.append(node.to(INT32))
        return self._by_key[key]

    def _emit(self, meaning: Expr, lines: str, *operands: Value, scalar: bool = False) -> Value:
        scalar = scalar and operands[-1].number is not None
        self.operations.append(Operation(Value(meaning.to(INT32)), lines.split("; "), operands, scalar))
        return self.operations[-1].result

    def _value(self, node: Expr) -> Value:
        if node not in self._values:
            if node.dtype not in (*LOADS, INDEX):
                raise Declined(f"it has no vectors of {node.dtype}")
            self._values[node] = self._compute(node) if self._is_varying(node) else self._number(node)
        return self._values[node]

    def _compute(self, node: Expr) -> Value:
        match node:
            case e.Var():
                return self._input(*self._inputs[node])
            case e.Load(memory=memory, args=(index,)) if node.dtype is memory.dtype:
                if self._is_updatable and any(isinstance(each, e.Setting) for each in e.walk([index])):
                    raise Declined("an update could take its index out of the table")
                return self._gather(memory, (at := self._value(index)), Pointer.at(memory)[at.meaning])
            case e.Convert(args=(x,)):
                return self._wrapped(node, self._value(x))
            case e.Binary(args=(a, b)):
                return self._wrapped(node, self._binary(node, a, b))
            case e.Compare():
                return self._select(node, self._number(1), self._number(0))
            case e.Select(args=(condition, a, b)):
                return self._select(condition, self._value(a), self._value(b))
            case e.LeadingZeros(args=(x,)) if node.dtype.bits == 32:
                value = self._value(x)
                return self._emit(leading_zeros(value.meaning.to(UINT32)), "vclz.i32 {0}, {1}", value)
            case e.Apply():
                return self._primitive(node)
        raise Declined("its formula has a step with no vector instruction")

    def _input(self, memory: Memory, stride: int) -> Value:
        size = memory.dtype.size
        if stride == 1:
            result = Value(Pointer.at(memory)[self.counter].to(INT32))
            lines = [f"vldr{LOADS[memory.dtype]} {{0}}, [{{at}}], #{4 * size}"]
            self.operations.append(Operation(result, lines, memory=memory))
            return result
        step = self._number(stride)
        offsets = Value(step.meaning)
        self.strides[offsets] = step
        result = self._gather(memory, offsets, Pointer.at(memory)[self.counter * step.meaning.to(INDEX)])
        load = self.operations.pop()
        onward = f"add {{at}}, {{at}}, {{2}}, lsl #{size.bit_length() + 1}"
        self.operations.append(Operation(result, [*load.lines, onward], (offsets, step), True, memory))
        return result

    def _gather(self, memory: Memory, index: Value, meaning: Expr) -> Value:
        size = memory.dtype.size
        address = f"[{{at}}, {{1}}{f', uxtw #{size // 2}' * (size > 1)}]"
        lines = [f"vldr{LOADS[memory.dtype]} {{0}}, {address}"]
        self.operations.append(Operation(Value(meaning.to(INT32)), lines, (index,), memory=memory))
        return self.operations[-1].result

    def _wrapped(self, node: Expr, value: Value) -> Value:
        if node.dtype not in _EXTENSIONS or self._bounds.fits(node):
            return value
        first, *rest = _EXTENSIONS[node.dtype]
        lines = [f"vmovlb.{first} {{0}}, {{1}}", *(f"vmovlb.{kind} {{0}}, {{0}}" for kind in rest)]
        return self._emit(value.meaning.to(node.dtype), "; ".join(lines), value)

    def _binary(self, node: e.Binary, a: Expr, b: Expr) -> Value:
        op, kind = node.op, UINT32 if node.dtype is UINT32 else INT32
        if not self._is_varying(a) and op in ("add", "mul", "min", "max"):
            a, b = b, a
        (a_low, a_high), (b_low, b_high) = self._bounds.of(a), self._bounds.of(b)
        is_neutral = op in ("add", "sub", "shl", "shr", "or", "xor") and b_low == b_high == 0
        if is_neutral or (op == "min" and a_high <= b_low) or (op == "max" and a_low >= b_high):
            return self._value(a)
        x, suffix = self._value(a), "u32" if kind is UINT32 else "s32"
        if op in ("shl", "shr"):
            return self._shift(op, x, b, kind)
        y = self._value(b)
        meaning = e.binary(op, x.meaning.to(kind), y.meaning.to(kind))
        if op == "div":
            raise Declined("it has no vector division")
        mnemonic = (_ARITHMETIC | _BITWISE).get(op, f"v{op}.{suffix}")
        return self._emit(meaning, f"{mnemonic} {{0}}, {{1}}, {{2}}", x, y, scalar=op in _ARITHMETIC)

    def _shift(self, op: str, x: Value, count: Expr, kind: DType = INT32) -> Value:
        (low, high), suffix = self._bounds.of(count), "u32" if kind is UINT32 else "s32"
        if low == high:
            meaning = e.binary(op, x.meaning.to(kind), low)
            return self._emit(meaning, f"v{op}.{suffix} {{0}}, {{1}}, #{low}", x) if low else x
        left = self._value(count if op == "shl" else -count.to(INT32))
        bits = left.meaning if op == "shl" else -left.meaning
        meaning = e.binary(op, x.meaning.to(kind), bits.to(kind))
        return self._emit(meaning, f"vshl.{suffix} {{0}}, {{1}}, {{2}}", x, left)

    def _select(self, condition: Expr, a: Value, b: Value) -> Value:
        if not isinstance(condition, e.Compare) or not self._is_varying(condition):
            condition = condition.to(INT32).differs(0)
        assert isinstance(condition, e.Compare)
        op, kind = condition.op, UINT32 if condition.args[0].dtype is UINT32 else INT32
        x, y = map(self._value, condition.args)
        meaning = select(e.compare(op, x.meaning.to(kind), y.meaning.to(kind)), a.meaning, b.meaning)
        test = f"vcmp.i32 {op}" if op in ("eq", "ne") else f"vcmp.s32 {op}"
        if kind is UINT32 and op not in ("eq", "ne"):
            x, y = (y, x) if op in ("lt", "le") else (x, y)
            test = f"vcmp.u32 {'hi' if op in ('lt', 'gt') else 'cs'}"
        return self._emit(
            meaning, f"{test}, {{3}}, {{4}}; vpsel {{0}}, {{1}}, {{2}}", a, b, x, y, scalar=True
        )

    def _primitive(self, node: e.Apply) -> Value:
        primitive, (x, *rest) = node.primitive, node.args
        ranges = [self._bounds.of(arg) for arg in node.args] if node.dtype is INT32 else []
        if not ranges or x.dtype is not INT32:
            return self._value(node.expansion)
        if primitive is rounding.multiply_q31 and max(low for low, _ in ranges) > INT32.min:
            a, b = (x, rest[0]) if self._is_varying(x) else (rest[0], x)
            return self._high_product(self._value(a), self._value(b), rounds=True)
        if primitive is rounding.shift_right_rounding:
            return self._rounding_shift(self._value(x), rest[0])
        if primitive is rounding.rounding_divide_by_pot and (ranges[0][0] >= 0 or ranges[1][0] > 0):
            return self._rounding_shift(self._value(x), rest[0], away=ranges[0][0] < 0)
        if len(ranges) == 3 and ranges[1][0] >= 0 and (shift := ranges[2][0]) == ranges[2][1]:
            once = primitive is rounding.multiply_by_quantized_multiplier_once and shift < 0
            if once or primitive is rounding.multiply_by_quantized_multiplier:
                raised = self._shift("shl", self._value(x), const(max(shift, 0), INT32))
                high = self._high_product(raised, self._value(rest[0]), rounds=not once)
                away = not once and ranges[0][0] < 0
                return self._rounding_shift(high, const(-shift, INT32), away) if shift < 0 else high
        return self._value(node.expansion)

    def _high_product(self, a: Value, b: Value, rounds: bool) -> Value:
        meaning = a.meaning.to(INT64) * b.meaning.to(INT64) + (rounds << 30) >> 31
        return self._emit(meaning, f"vq{'r' * rounds}dmulh.s32 {{0}}, {{1}}, {{2}}", a, b, scalar=True)

    def _rounding_shift(self, x: Value, count: Expr, away: bool = False) -> Value:
        """Ties go up, or `away` from zero, for which the count must be above 0."""
        if away:
            sign = self._shift("shr", x, const(31, INT32))
            lowered = select(x.meaning > INT32.min, x.meaning + sign.meaning, x.meaning)
            x = self._emit(lowered, "vqadd.s32 {0}, {1}, {2}", x, sign)
        low, high = self._bounds.of(count)
        if 0 < low == high < 32:
            return self._emit(
                rounding.shift_right_rounding(x.meaning, low), f"vrshr.s32 {{0}}, {{1}}, #{low}", x
            )
        left = self._value(-count)
        meaning = rounding.shift_right_rounding(x.meaning, -left.meaning)
        return self._emit(meaning, "vrshl.s32 {0}, {1}, {2}", x, left)
