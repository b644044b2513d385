"""Prints functions as a module of LLVM IR, and lays out the constants that they read."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from midge.arena import align
from midge.dtypes import BOOL, INT32, UINT8
from midge.emit.llvm_calls import REGIONS, only_calls, parallel_loop, table_walker
from midge.emit.llvm_driver import CLOCK, ENTRY, GO_ON, STOPPED, share_of
from midge.emit.llvm_values import ValuePrinter, type_of
from midge.ir import Function, Memory, Pointer, Var, table, variable
from midge.ir import statements as s
from midge.ir.expr import Const
from midge.isa import Target
from midge.isa.quick_floats import QUICK_FLOATS

TUNED = '"tuned"'  # marks a function that LLVM's slower passes would not improve

_SHORTEST_UNIT = 40_000  # characters, which take LLVM some 30 ms
_MOST_CALLS_WRITTEN_OUT = 200


@dataclass(frozen=True)
class Module:
    """LLVM IR as text. Each of its entry points is `int32 name(Frame *)`."""

    units: list[str]  # which can be compiled apart, and then call each other
    constants: dict[Memory, int]  # where each table must be put, in bytes
    callouts: dict[int, int]  # where the address of each CallOut's function must be put, by its status
    constant_bytes: int
    shares_layers: bool  # among threads


def print_module(
    entry_points: Sequence[Function], target: Target, tune_for: str, most_units: int = 1
) -> Module:
    module = _ModulePrinter(target)
    entries = [_FunctionPrinter(module, function).entry_point() for function in entry_points]
    kernels = [_Definition(name, text) for text, name in module.kernels.items()]
    first, *others = _dealt(kernels, most_units)
    own = [*entries, GO_ON, *(f"define internal void @{name}{text}" for name, text in first)]
    own += [f"declare void @{name}{text.partition(' #0')[0]}" for unit in others for name, text in unit]
    own += [*module.shares.values(), *[table_walker(module.listed)] * bool(module.listed)]
    units = [own, *([f"define void @{name}{text}" for name, text in unit] for unit in others)]
    attributes = (
        f'attributes #0 = {{ noinline nounwind "tune-cpu"="{tune_for}" "prefer-vector-width"="512" }}'
    )
    texts = ["\n\n".join([*unit, *sorted(module.declarations), attributes]) for unit in units]
    return Module(texts, module.constants, module.callouts, module.constant_bytes, bool(module.shares))


class _Definition(NamedTuple):
    name: str
    text: str  # from the parameters on


def _dealt(kernels: list[_Definition], most_units: int) -> list[list[_Definition]]:
    """Into units of about equal length, the longest kernel first."""
    count = min(sum(len(text) for _, text in kernels) // _SHORTEST_UNIT, len(kernels), most_units)
    units: list[list[_Definition]] = [[] for _ in range(max(count, 1))]
    for kernel in sorted(kernels, key=lambda kernel: -len(kernel.text)):
        min(units, key=lambda unit: sum(len(text) for _, text in unit)).append(kernel)
    return units


class _ModulePrinter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: set[str] = {CLOCK}
        self.kernels: dict[str, str] = {}  # by their text, so that layers alike share their code
        self.shares: dict[str, str] = {}  # the function through which threads call a kernel, by its name
        self.listed: dict[str, int] = {}  # the kernels in tables of calls, with their counts of arguments
        self._names: dict[Function, str] = {}
        self.constants: dict[Memory, int] = {}
        self.callouts: dict[int, int] = {}
        self.constant_bytes = 0

    def kernel_name(self, function: Function) -> str:
        if function not in self._names:
            text = _FunctionPrinter(self, function).kernel()
            self._names[function] = self.kernels.setdefault(text, f"{function.name}.{len(self.kernels)}")
        return self._names[function]

    def constant_offset(self, memory: Memory) -> int:
        if memory not in self.constants:
            assert memory.data is not None
            self.constants[memory] = self.reserve(memory.data.nbytes)
        return self.constants[memory]

    def reserve(self, size: int) -> int:
        offset = self.constant_bytes
        self.constant_bytes += align(size, self.target.alignment)
        return offset


class _FunctionPrinter(ValuePrinter):
    def __init__(self, module: _ModulePrinter, function: Function) -> None:
        replacements = {**module.target.replacements, **(QUICK_FLOATS if function.may_round else {})}
        super().__init__(replace(module.target, replacements=replacements), module.declarations)
        self._module = module
        self._function = function
        self._lists_calls = False
        self._slots: list[str] = []
        self._labels = itertools.count()
        self._polls = False  # a kernel's loops end, but an entry point's are the model's WHILEs

    def entry_point(self) -> str:
        self.memories = dict(zip(self._function.parameters, ("%scratch", "%state"), strict=True))
        self.lines.append(ENTRY)
        self._polls = True
        calls = sum(isinstance(each, s.Call) for each in s.statements(self._function.body))
        self._lists_calls = calls > _MOST_CALLS_WRITTEN_OUT
        return f"define i32 @{self._function.name}(ptr %frame) #0 {TUNED} {self._braces('ret i32 0')}"

    def kernel(self) -> str:
        self.memories = {memory: f"%p{index}" for index, memory in enumerate(self._function.parameters)}
        parameters = ", ".join(f"ptr noalias {name}" for name in self.memories.values())
        parameters += ", i64 %share" * bool(parallel_loop(self._function))
        return f"({parameters}) #0 {TUNED * self._function.is_tuned} {self._braces('ret void')}"

    def base_of(self, memory: Memory) -> str:
        if memory in self.memories:
            return self.memories[memory]
        return self._constant_at(self._module.constant_offset(memory))

    def _constant_at(self, offset: int) -> str:
        return self.compute(f"getelementptr i8, ptr %constants, i64 {offset}")

    def _braces(self, ending: str) -> str:
        self._body(self._function.body)
        return "\n".join(["{", *self._slots, *self.lines, ending, "}"])

    def _body(self, body: s.Body) -> None:
        for is_listed, group in itertools.groupby(body, lambda each: self._lists_calls and only_calls(each)):
            if is_listed:
                self._list_calls([each for each in s.statements(list(group)) if isinstance(each, s.Call)])
                continue
            for statement in group:
                self.forget()
                self._statement(statement)
        self.forget()

    def _list_calls(self, calls: Sequence[s.Call]) -> None:
        words, listed = [], self._module.listed
        for call in calls:
            listed[name := self._module.kernel_name(call.function)] = len(call.arguments)
            words.append(list(listed).index(name))
            for argument in call.arguments:
                memory, offset = argument.memory, argument.offset
                assert isinstance(offset, Const)
                start = 0 if memory.data is None else self._module.constant_offset(memory)
                region = self.memories.get(memory, "%constants").removeprefix("%")
                words += [REGIONS.index(region), start + offset.value * memory.dtype.size]
        first = self.base_of(table("calls", np.array([*words, -1], np.int64)).memory)
        self.lines.append(f"call void @driver.calls(ptr %frame, ptr {first})")

    def _statement(self, statement: s.Statement) -> None:
        match statement:
            case s.Let(var, value, mutable=False):
                self.values[var] = self.value(value)
            case s.Let(var, value) | s.Assign(var, value):
                self.lines.append(f"store {self.typed(value)}, ptr {self._slot(var)}")
            case s.Point(memory, start):
                self.memories[memory] = self.address(start.memory, start.offset)
            case s.Store(pointer, value):
                stored = self.typed(value.to(UINT8) if value.dtype is BOOL else value)
                self.lines.append(
                    f"store {stored}, ptr {self.address(pointer.memory, pointer.offset)}, align 1"
                )
            case s.For(counter, body=body, is_parallel=True):
                self.values[counter] = "%share"
                self._body(body)
            case s.For(counter, start, stop, step, body):
                self._statement(s.Let(counter, start, mutable=True))
                self._statement(s.Repeat([], counter < stop, [*body, s.Assign(counter, counter + step)]))
            case s.Repeat():
                self._repeat(statement)
            case s.If():
                self._if(statement)
            case s.Call():
                self._call_kernel(statement)
            case s.CallOut():
                self._call_out(statement)
            case s.OpBlock():
                if statement.polls:
                    self._poll()
                self._body(statement.body)
            case s.Return(status):
                self.lines += [f"ret i32 {status}", f"after{next(self._labels)}:"]

    def _pointers(self, arguments: Sequence[Pointer]) -> str:
        return ", ".join(f"ptr {self.address(pointer.memory, pointer.offset)}" for pointer in arguments)

    def _call_kernel(self, call: s.Call) -> None:
        name, loop = self._module.kernel_name(call.function), parallel_loop(call.function)
        if loop is None:
            self.lines.append(f"call void @{name}({self._pointers(call.arguments)})")
            return
        self._module.shares[name] = share_of(name, len(call.arguments))
        listed = f"%arguments{next(self._labels)}"
        self._slots.append(f"{listed} = alloca ptr, i32 {len(call.arguments)}")
        for index, argument in enumerate(call.arguments):
            slot = self.compute(f"getelementptr ptr, ptr {listed}, i64 {index}")
            self.lines.append(f"store {self._pointers([argument])}, ptr {slot}")
        spread = self.compute("load ptr, ptr %at.spread")
        self.lines.append(
            f"call void {spread}(ptr %frame, ptr @{name}.share, ptr {listed}, {self.typed(loop.stop)})"
        )

    def _call_out(self, call: s.CallOut) -> None:
        offset = self._module.callouts[call.status] = self._module.reserve(8)
        function = self.compute(f"load ptr, ptr {self._constant_at(offset)}")
        result = variable("result", INT32)
        self.values[result] = self.compute(f"call i32 {function}({self._pointers(call.arguments)})")
        self._if(s.If(result.differs(0), [s.Return(call.status)]))

    def _slot(self, var: Var) -> str:
        if var not in self.slots:
            self.slots[var] = f"%slot{len(self.slots)}"
            self._slots.append(f"{self.slots[var]} = alloca {type_of(var)}")
        return self.slots[var]

    def _repeat(self, loop: s.Repeat) -> None:
        n = next(self._labels)
        self.lines += [f"br label %test{n}", f"test{n}:"]
        self._body(loop.test)
        self.lines += [f"br {self.typed(loop.condition)}, label %body{n}, label %done{n}", f"body{n}:"]
        self._body(loop.body)
        if self._polls:
            self._poll()
        self.lines += [f"br label %test{n}", f"done{n}:"]

    def _poll(self) -> None:
        go_on = variable("go_on", BOOL)
        self.values[go_on] = self.compute("call i1 @driver.go_on(ptr %frame)")
        self._if(s.If(go_on, [], [s.Return(STOPPED)]))

    def _if(self, branch: s.If) -> None:
        n = next(self._labels)
        self.lines += [f"br {self.typed(branch.condition)}, label %then{n}, label %else{n}", f"then{n}:"]
        self._body(branch.body)
        self.lines += [f"br label %done{n}", f"else{n}:"]
        self._body(branch.otherwise)
        self.lines += [f"br label %done{n}", f"done{n}:"]
