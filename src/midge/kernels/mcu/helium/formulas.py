"""Compiles an integer formula to a loop over four 32-bit lanes, which stores its results or combines them.

Registers:  from r0 the output, the inputs and tables, and the numbers; then the first numbers themselves,
            r12 any other number, r10 a total
            q0 upwards values, q7 downwards numbers in every lane, and the offsets of gathers
"""

import zlib
from collections.abc import Callable, Sequence

from midge.dtypes import INDEX, INT32, DType
from midge.ir import Builder, Expr, Memory, Pointer, const, variable
from midge.ir.assembly import Assembly
from midge.ir.expr import walk
from midge.ir.statements import For, Let, Subroutine
from midge.isa.arm import HELIUM, load_constant
from midge.kernels.kernel import Declined, KernelBuilder
from midge.kernels.mcu.helium.lanes import LOADS, Lanes, Value
from midge.steps import Combine, Formula

_STORES = {1: "vstrb.32", 2: "vstrh.32", 4: "vstrw.32"}
_COMBINATIONS = {Combine.SUM: "vaddva.s32", Combine.MAX: "vmaxv.s32", Combine.MIN: "vminv.s32"}
_MOST_POINTERS = 7  # a load that widens needs its pointer in r0 to r7


class VectorLoop:
    """Each input has a type and a stride, which is 0 for one that is the same throughout."""

    def __init__(
        self,
        formula: Formula,
        inputs: Sequence[tuple[DType, int]],
        combine: Combine | None = None,
        is_updatable: bool = False,
    ) -> None:
        self._inputs = [variable("x", dtype) for dtype, _ in inputs]
        result = formula(*self._inputs)
        self._varying = {
            x: (Memory(f"input{index}", dtype), stride)
            for index, (x, (dtype, stride)) in enumerate(zip(self._inputs, inputs, strict=True))
            if stride
        }
        if not {result.dtype, *(x.dtype for x in self._varying)} <= set(LOADS):
            raise Declined("it takes integers of up to 32 bits")
        if combine and (combine not in _COMBINATIONS or not result.dtype.is_signed):
            raise Declined("it takes sums, maxima and minima of signed integers")
        self._lanes, self._combine = Lanes(self._varying, is_updatable), combine
        self._result = self._lanes.result(result, narrows=not combine)
        self._output = Memory("output", INT32 if combine else result.dtype, writable=True)
        self._loaded = list(dict.fromkeys(each.memory for each in self._lanes.operations if each.memory))
        if len(self._loaded) >= _MOST_POINTERS:
            raise Declined("its formula has too many inputs and tables")
        self.length = len(self._lanes.operations)
        self._subroutine = self._compiled()

    def prepare(self, k: KernelBuilder) -> Callable[[Pointer, Sequence[Pointer], Expr], None]:
        """Gives what applies it to an output, the inputs and a count above 0. A total is one int32."""
        numbers = self._lanes.numbers
        array = k.array("numbers", INT32, len(numbers)) if numbers else None
        later = {
            index for index, node in enumerate(numbers) if not set(self._inputs).isdisjoint(walk([node]))
        }

        def store_numbers(indices: set[int]) -> None:
            for index in sorted(indices):
                assert array
                k.store(array + index, numbers[index])

        def apply(output: Pointer, inputs: Sequence[Pointer], count: Expr) -> None:
            sources = {}
            for x, pointer in zip(self._inputs, inputs, strict=True):
                if x in self._varying:
                    sources[self._varying[x][0]] = pointer
                else:
                    k.add(Let(x, pointer[0]))
            store_numbers(later)
            loaded = (sources.get(memory) or Pointer.at(memory) for memory in self._loaded)
            k.call(self._subroutine, output, *loaded, *filter(None, [array]), count)

        store_numbers(set(range(len(numbers))) - later)
        return apply

    def _compiled(self) -> Subroutine:
        lanes, count, b = self._lanes, variable("count", INDEX), Builder()
        output, meaning = Pointer.at(self._output), self._result.meaning
        total = b.mutable("total", self._combine.start(INT32)) if self._combine else None
        with b.nested() as body:
            if self._combine and total is not None:
                b.assign(total, self._combine(total, meaning))
            else:
                b.store(output + lanes.counter, meaning.to(self._output.dtype))
        b.add(For(lanes.counter, const(0, INDEX), count, 1, body))
        if total is not None:
            b.store(output, total)
        memories = [self._output, *self._loaded, *[lanes.numbers_memory] * bool(lanes.numbers)]
        assembly = self._assembly(memories)
        name = f"formula_{zlib.crc32(repr([assembly.lines, [each.dtype for each in memories]]).encode()):08x}"
        return Subroutine(name, "Four elements at a time.", [*memories, count], b.body, assembly)

    def _assembly(self, memories: Sequence[Memory]) -> Assembly:
        """As many numbers as can stay in vector registers do."""
        for kept in reversed(range(8)):
            registers = _Registers(self._lanes, memories, kept, last_core=9 if self._combine else 11)
            if loop := registers.loop(self._result, self._last_line()):
                break
        else:
            raise Declined("its formula needs too many registers")
        saves_vectors = any(
            f"q{number}" in line for line in registers.before + loop for number in range(4, 8)
        )
        saved = 36 + 64 * saves_vectors
        # Each argument goes to the register of its number, but the count to lr.
        arguments = [f"r{index}" for index in range(len(memories))] + ["lr"]
        lines = ["push {r4-r11, lr}", *["vpush {d8-d15}"] * saves_vectors]
        lines += [f"mov lr, r{len(memories)}"] * (len(memories) < 4)
        lines += [
            f"ldr {register}, [sp, #{saved + 4 * index}]" for index, register in enumerate(arguments[4:])
        ]
        lines += load_constant("r10", int(self._combine.start_value(INT32))) if self._combine else []
        lines += [*registers.before, "dlstp.32 lr, lr", "1:", *loop, "letp lr, 1b"]
        lines += ["str r10, [r0]"] * bool(self._combine) + ["vpop {d8-d15}"] * saves_vectors
        return Assembly(HELIUM, [*lines, "pop {r4-r11, pc}"], stack_bytes=saved)

    def _last_line(self) -> str:
        if self._combine:
            return f"{_COMBINATIONS[self._combine]} r10, {{}}"
        return f"{_STORES[self._output.dtype.size]} {{}}, [r0], #{4 * self._output.dtype.size}"


class _Registers:
    """Gives each value a register, with at most `kept` numbers in vector registers throughout."""

    def __init__(self, lanes: Lanes, memories: Sequence[Memory], kept: int, last_core: int) -> None:
        self._lanes, self._kept = lanes, kept
        self._pointers = {memory: f"r{index}" for index, memory in enumerate(memories)}
        cores = [f"r{number}" for number in range(len(memories), last_core + 1)]
        operations = lanes.operations
        scalars = dict.fromkeys(each.operands[-1] for each in operations if each.takes_scalar)
        self._cores = dict(zip(scalars, cores, strict=False))
        self._free = [f"q{number}" for number in range(8)]
        self._vectors: dict[Value, str] = {}
        self._lasting: set[Value] = set()
        self.before = [self._load(register, value) for value, register in self._cores.items()]

    def loop(self, result: Value, last_line: str) -> list[str] | None:
        """None if the vector registers run out."""
        operations, lines = self._lanes.operations, list[str]()
        vectors = [each.operands[: len(each.operands) - each.takes_scalar] for each in operations] + [
            (result,)
        ]
        numbers = dict.fromkeys(value for used in vectors for value in used if value.number is not None)
        last_uses = {value: now for now, used in enumerate(vectors) for value in used}
        try:
            for value in [*self._lanes.strides, *list(numbers)[: self._kept]]:
                self._keep(value)
            for now, (each, used) in enumerate(zip(operations, vectors, strict=False)):
                operands = [self._vector(value, lines) for value in used]
                if each.takes_scalar:
                    operands.append(self._core(each.operands[-1], lines))
                # A gather must not load into the register of its offsets.
                early = self._free.pop(0) if each.memory else None
                for value in dict.fromkeys(used):
                    if value not in self._lasting and (value.number is not None or last_uses[value] == now):
                        self._free.insert(0, self._vectors.pop(value))
                register = self._vectors[each.result] = early or self._free.pop(0)
                at = self._pointers[each.memory] if each.memory else ""
                lines += [line.format(register, *operands, at=at) for line in each.lines]
            register = self._vector(result, lines)
        except IndexError:
            return None
        return [*lines, last_line.format(register)]

    def _keep(self, value: Value) -> None:
        register = self._vectors[value] = self._free.pop()
        self._lasting.add(value)
        if stride := self._lanes.strides.get(value):
            self.before += ["mov r12, #0", f"vidup.u32 {register}, r12, #1", self._load("r12", stride)]
            self.before.append(f"vmul.i32 {register}, {register}, r12")
        else:
            self.before.append(f"vdup.32 {register}, {self._core(value, self.before)}")

    def _vector(self, value: Value, lines: list[str]) -> str:
        if value not in self._vectors:
            self._vectors[value] = self._free.pop(0)
            lines.append(f"vdup.32 {self._vectors[value]}, {self._core(value, lines)}")
        return self._vectors[value]

    def _core(self, value: Value, lines: list[str]) -> str:
        if value not in self._cores:
            lines.append(self._load("r12", value))
        return self._cores.get(value, "r12")

    def _load(self, register: str, value: Value) -> str:
        assert value.number is not None
        return f"ldr {register}, [{self._pointers[self._lanes.numbers_memory]}, #{4 * value.number}]"
