"""Prints expressions as LLVM instructions."""

import struct
from functools import cache, lru_cache

import numpy as np

from midge.dtypes import BOOL, FLOAT64, INDEX, INT32, UINT8, Array, DType
from midge.ir import expr as e
from midge.isa import Target


def type_of(value: e.Expr) -> str:
    return _type(value.dtype, value.lanes)


@cache
def _type(dtype: DType, lanes: int) -> str:
    return _vector_of(_scalar_type(dtype), lanes)


class ValuePrinter:
    def __init__(self, target: Target, declarations: set[str]) -> None:
        self._target = target
        self._declarations = declarations
        self._known: dict[e.Expr, str] = {}
        self.lines: list[str] = []
        self.values: dict[e.Expr, str] = {}  # of variables that never change
        self.slots: dict[e.Expr, str] = {}  # addresses of those that do
        self.memories: dict[e.Memory, str] = {}

    def forget(self) -> None:
        """Between statements, since one may change what an expression reads."""
        self._known.clear()

    def compute(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def typed(self, node: e.Expr) -> str:
        return f"{type_of(node)} {self.value(node)}"

    def value(self, node: e.Expr) -> str:
        if node not in self._known:
            self._known[node] = self._print(node)
        return self._known[node]

    def base_of(self, memory: e.Memory) -> str:
        return self.memories[memory]

    def address(self, memory: e.Memory, offset: e.Expr) -> str:
        if isinstance(offset, e.Const) and offset.lanes == 1 and not offset.value:
            return self.base_of(memory)
        element = f"[{memory.dtype.size} x i8]"
        return self.compute(f"getelementptr {element}, ptr {self.base_of(memory)}, {self.typed(offset)}")

    def _print(self, node: e.Expr) -> str:
        match node:
            case e.Const() | e.Setting():
                return _literal(node.value, node.dtype, node.lanes)
            case e.Var():
                return self.values.get(node) or self.compute(f"load {type_of(node)}, ptr {self.slots[node]}")
            case e.Binary():
                return self._binary(node, *node.args)
            case e.Compare():
                a, b = node.args
                return self.compute(f"{_comparison(node.op, a.dtype)} {self.typed(a)}, {self.value(b)}")
            case e.Select():
                return self.compute("select " + ", ".join(map(self.typed, node.args)))
            case e.Convert() | e.Bitcast():
                (source,) = node.args
                how = "bitcast" if isinstance(node, e.Bitcast) else _conversion(source.dtype, node.dtype)
                return self.compute(f"{how} {self.typed(source)} to {type_of(node)}")
            case e.LeadingZeros():
                return self._call(f"llvm.ctlz.{_suffix(node)}", node, *node.args, e.const(0, BOOL))
            case e.Splat():
                return self._shuffle((0,) * node.lanes, *node.args)
            case e.Shuffle():
                return self._shuffle(node.indices, *node.args)
            case e.Intrinsic():
                return self._call(node.name, node, *node.args)
            case e.Apply():
                replace = self._target.replacements.get(node.primitive)
                replaced = replace(*node.args) if replace else None
                return self.value(node.expansion if replaced is None else replaced)
            case e.Load():
                return self._load(node, *node.args)
        raise TypeError(type(node).__name__)

    def _binary(self, node: e.Binary, a: e.Expr, b: e.Expr) -> str:
        dtype, op = node.dtype, node.op
        if op in ("min", "max") and dtype.is_float:
            return self.value(e.select(b < a if op == "min" else b > a, b, a))
        if op in ("min", "max"):
            return self._call(f"llvm.{'s' if dtype.is_signed else 'u'}{op}.{_suffix(node)}", node, a, b)
        if op == "div" and dtype is INT32 and node.lanes > 1:
            # No CPU divides integer vectors. float64 holds the quotient closely enough to truncate.
            return self.value((a.to(FLOAT64) / b.to(FLOAT64)).to(INT32))
        if dtype.is_float:
            op = f"f{op}"
        elif op == "div":
            op = "sdiv" if dtype.is_signed else "udiv"
        elif op == "shr":
            op = "ashr" if dtype.is_signed else "lshr"
        elif dtype is INDEX and op in ("add", "sub", "mul"):
            op += " nsw"
        return self.compute(f"{op} {self.typed(a)}, {self.value(b)}")

    def _shuffle(self, indices: tuple[int, ...], first: e.Expr, second: e.Expr | None = None) -> str:
        if len(indices) == 1 and second is None:
            return self.compute(f"extractelement {self.typed(first)}, i32 {indices[0]}")
        vector, source = type_of(first), self.value(first)
        if first.lanes == 1:
            vector = f"<1 x {vector}>"
            source = self.compute(f"insertelement {vector} poison, {self.typed(first)}, i32 0")
        other = "poison" if second is None else self.value(second)
        mask = _mask(indices)
        return self.compute(
            f"shufflevector {vector} {source}, {vector} {other}, <{len(indices)} x i32> {mask}"
        )

    def _load(self, node: e.Load, offset: e.Expr) -> str:
        if node.dtype is BOOL:
            return self.value(e.Load(UINT8, node.lanes, node.args, node.memory).to(BOOL))
        address = self.address(node.memory, offset)
        if offset.lanes == 1:
            invariant = "" if node.memory.writable else ", !invariant.load !{}"
            return self.compute(f"load {type_of(node)}, ptr {address}, align 1{invariant}")
        pointers, mask, result = _vector_of("ptr", node.lanes), _vector_of("i1", node.lanes), type_of(node)
        name = f"llvm.masked.gather.{_suffix(node)}.v{node.lanes}p0"
        self._declarations.add(f"declare {result} @{name}({pointers}, {mask}, {result})")
        return self.compute(
            f"call {result} @{name}({pointers} {address}, {mask} splat (i1 1), {result} poison)"
        )

    def _call(self, name: str, result: e.Expr, *args: e.Expr) -> str:
        self._declarations.add(f"declare {type_of(result)} @{name}({', '.join(map(type_of, args))})")
        return self.compute(f"call {type_of(result)} @{name}({', '.join(map(self.typed, args))})")


def _scalar_type(dtype: DType) -> str:
    return {32: "float", 64: "double"}[dtype.bits] if dtype.is_float else f"i{dtype.bits}"


def _vector_of(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _suffix(value: e.Expr) -> str:
    """How an overloaded intrinsic's name spells a type."""
    scalar = f"{'f' if value.dtype.is_float else 'i'}{value.dtype.bits}"
    return scalar if value.lanes == 1 else f"v{value.lanes}{scalar}"


@lru_cache(256)
def _mask(indices: tuple[int, ...]) -> str:
    return _literal(np.array(indices), INT32, len(indices)) if any(indices) else "zeroinitializer"


def _literal(value: Array | int | float, dtype: DType, lanes: int) -> str:
    if type(value) is int:
        return str(value)
    numbers = np.ravel(value).tolist()
    if dtype.is_float:  # LLVM takes the bits of a double for either width
        numbers = ["0x" + struct.pack(">d", number).hex() for number in numbers]
    if lanes == 1:
        return str(numbers[0])
    scalar = _scalar_type(dtype)
    return "<" + ", ".join(f"{scalar} {number}" for number in numbers) + ">"


def _comparison(op: str, dtype: DType) -> str:
    if dtype.is_float:
        return "fcmp une" if op == "ne" else f"fcmp o{op}"
    return f"icmp {op}" if op in ("eq", "ne") else f"icmp {'s' if dtype.is_signed else 'u'}{op}"


def _conversion(source: DType, result: DType) -> str:
    if source.is_float and result.is_float:
        return "fpext" if result.bits > source.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if result.is_signed else "fptoui"
    if result.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    if result.bits > source.bits:
        return "sext" if source.is_signed else "zext"
    return "trunc" if result.bits < source.bits else "bitcast"
