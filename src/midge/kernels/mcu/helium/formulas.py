"""Compiles an integer formula to a loop over four 32-bit lanes.

Registers:  r0 output, r1 r2 inputs, then the count; r4-r11 constants
            q0 upwards values, q7 downwards constants
"""

import zlib
from collections import Counter
from collections.abc import Sequence

from midge.dtypes import INDEX, INT8, INT16, INT32, UINT8, DType
from midge.fixedpoint.rounding import multiply_by_quantized_multiplier
from midge.ir import Builder, Expr, Memory, Pointer, variable
from midge.ir import expr as e
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa.arm import HELIUM, load_constant
from midge.kernels.kernel import Declined
from midge.steps import Formula

_LOADS = {INT8: "vldrb.s32", UINT8: "vldrb.u32", INT16: "vldrh.s32", INT32: "vldrw.32"}
_STORES = {1: "vstrb.32", 2: "vstrh.32", 4: "vstrw.32"}
_TAKES_SCALAR = {"add": "vadd.i32", "sub": "vsub.i32", "mul": "vmul.i32"}
_TAKES_VECTOR = {"min": "vmin.s32", "max": "vmax.s32", "and": "vand", "or": "vorr", "xor": "veor"}
_SHIFTS = {"shl": "vshl.i32", "shr": "vshr.s32"}


def vector_loop(formula: Formula, types: Sequence[DType]) -> Subroutine:
    """A subroutine that applies a formula. It takes the output, the inputs, and a count above 0."""
    inputs = [variable("x", dtype) for dtype in types]
    result = formula(*inputs)
    if len(types) > 2 or not {*types, result.dtype} <= set(_LOADS):
        raise Declined("it takes one or two inputs, and integers of up to 32 bits")
    assembly = Assembly(HELIUM, _Compilation(inputs, result).lines, stack_bytes=100)
    memories = [Memory("output", result.dtype, True), *(Memory(f"input{i}", t) for i, t in enumerate(types))]
    (output, *sources), count, b = map(Pointer.at, memories), variable("count", INDEX), Builder()
    with b.loop("i", count) as i:
        b.store(output + i, formula(*(b.let("value", source[i]) for source in sources)))
    name = f"formula_{zlib.crc32(repr([assembly.lines, result.dtype]).encode()):08x}"
    return Subroutine(name, "Four elements at a time.", [*memories, count], b.body, assembly)


class _Compilation:
    def __init__(self, inputs: Sequence[Expr], result: Expr) -> None:
        stored = result.args[0] if isinstance(result, e.Convert) else result  # a store narrows
        self._inputs = list(inputs)
        self._uses = Counter(arg for node in e.walk([stored]) for arg in node.args)
        self._registers: dict[Expr, str] = {}
        self._free = [f"q{number}" for number in range(8)]
        self._ever_used: set[str] = set()
        self._scalars: dict[int, str] = {}
        self._vectors: dict[int, str] = {}
        self._before: list[str] = []
        self._loop: list[str] = []
        size, value = result.dtype.size, self._value(stored)
        self.lines = [
            *("push {r4-r11, lr}", "vpush {d8-d15}"),
            *self._before,
            *(f"dlstp.32 lr, r{len(inputs) + 1}", "1:"),
            *self._loop,
            *(f"{_STORES[size]} {value}, [r0], #{4 * size}", "letp lr, 1b"),
            *("vpop {d8-d15}", "pop {r4-r11, pc}"),
        ]

    def _value(self, node: Expr) -> str:
        if node not in self._registers:
            self._registers[node] = self._compute(node)
        return self._registers[node]

    def _compute(self, node: Expr) -> str:
        if node in self._inputs:
            address = f"[r{self._inputs.index(node) + 1}], #{4 * node.dtype.size}"
            return self._emit(_LOADS[node.dtype], [], address)
        match node:
            case e.Const() | e.Setting() if node.dtype in _LOADS:
                return self._vector(int(node.value))
            case e.Convert(dtype=dtype, args=(x,)) if dtype is INT32:
                return self._emit("vmov", [x])
            case e.Binary(args=(a, b)) if node.dtype is INT32 or node.op in ("min", "max"):
                return self._binary(node.op, a, b)
            case e.Apply(args=(x, e.Setting() as mantissa, e.Setting() as shift)) if (
                node.primitive is multiply_by_quantized_multiplier
            ):
                return self._rescale(x, int(mantissa.value), int(shift.value))
        raise Declined("its formula has a step with no vector instruction")

    def _binary(self, op: str, a: Expr, b: Expr) -> str:
        if isinstance(a, e.Const | e.Setting) and op in ("add", "mul"):
            a, b = b, a
        number = int(b.value) if isinstance(b, e.Const | e.Setting) else None
        if op in _SHIFTS and number is not None:
            return self._emit(_SHIFTS[op], [a], f"#{number}") if number else self._emit("vmov", [a])
        if op in _TAKES_SCALAR and number is not None:
            return self._emit(_TAKES_SCALAR[op], [a], self._scalar(number))
        if op in _TAKES_SCALAR or op in _TAKES_VECTOR:
            return self._emit((_TAKES_SCALAR | _TAKES_VECTOR)[op], [a, b])
        raise Declined(f"it has no vector {op}")

    def _rescale(self, x: Expr, mantissa: int, shift: int) -> str:
        if mantissa < 0:
            raise Declined("a scale is negative")
        q = self._emit("vshl.i32", [x], f"#{shift}") if shift > 0 else self._emit("vmov", [x])
        self._loop.append(f"vqrdmulh.s32 {q}, {q}, {self._scalar(mantissa)}")
        if shift < 0:
            sign = self._take()
            self._loop += [
                f"vshr.s32 {sign}, {q}, #31",
                f"vadd.i32 {q}, {q}, {sign}",
                f"vrshr.s32 {q}, {q}, #{-shift}",
            ]
            self._free.insert(0, sign)
        return q

    def _emit(self, mnemonic: str, args: Sequence[Expr], *more: str) -> str:
        """The result takes the register of an argument that is not needed again, if there is one."""
        sources = [self._value(arg) for arg in args]
        for arg, source in zip(args, sources, strict=True):
            self._uses[arg] -= 1
            if not self._uses[arg] and source not in self._vectors.values():
                self._free.insert(0, source)
        result = self._take()
        if (mnemonic, [result]) != ("vmov", sources):
            self._loop.append(f"{mnemonic} {', '.join([result, *sources, *more])}")
        return result

    def _take(self) -> str:
        if not self._free:
            raise Declined("its formula needs too many registers")
        self._ever_used.add(self._free[0])
        return self._free.pop(0)

    def _scalar(self, number: int) -> str:
        if number not in self._scalars:
            if len(self._scalars) == 8:
                raise Declined("its formula has too many constants")
            self._scalars[number] = f"r{4 + len(self._scalars)}"
            self._before += load_constant(self._scalars[number], number)
        return self._scalars[number]

    def _vector(self, number: int) -> str:
        if number not in self._vectors:
            if not self._free or self._free[-1] in self._ever_used:
                raise Declined("its formula has too many constants")
            self._vectors[number] = self._free.pop()
            self._before += [*load_constant("r12", number), f"vdup.32 {self._vectors[number]}, r12"]
        return self._vectors[number]
