"""Gathers the kernels, records and constants that some entry points need, and prints their calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from midge.emit.c.functions import StatementPrinter, pointer_type
from midge.emit.c.kernels import SharedKernel, settings_of, shape_of
from midge.emit.c.spelling import (
    Names,
    call_lines,
    cast_bytes,
    comment,
    guarded,
    indent,
    initialiser,
    type_name,
)
from midge.emit.c.values import Helpers
from midge.ir import Function, Memory, Pointer
from midge.ir import statements as s
from midge.ir.expr import Load, walk
from midge.isa import Target

# A hook that takes a layer and its lines of C, and returns the lines to print.
Decorate = Callable[[s.OpBlock, list[str]], list[str]]

VENDOR_FAILURE = -2  # the status


class Unit:
    """Constants, assembly and calls of C++ get external names, after `prefix`. The rest is static."""

    def __init__(
        self, entry_points: Sequence[Function], prefix: str, target: Target, specializes: bool
    ) -> None:
        """If it `specializes`, only layers with equal settings share a kernel, which is faster but larger."""
        self.helpers = Helpers(target, prefix)
        self._prefix, self._names = prefix, Names()
        self.constants: dict[Memory, str] = {}
        self._by_content: dict[tuple[str, bytes], Memory] = {}
        self.kernels: dict[Function, SharedKernel] = {}
        self.records: dict[Function, str] = {}
        self._users: dict[SharedKernel, list[str]] = {}
        self.includes: dict[str, None] = {}  # what the user's C needs
        self.prototypes: dict[str, None] = {}  # of the user's functions
        self.has_fallbacks = False
        self.cpp_calls: dict[s.Verbatim, str] = {}  # the name of the C++ function that holds each
        alike: dict[tuple[str, ...], dict[Function, s.OpBlock]] = {}
        for entry in entry_points:
            for statement, layer in _with_layers(s.OpBlock(entry.name, "the set-up", entry.body)):
                self._name_constants(statement, layer)
                self._declare(statement, layer)
                if isinstance(statement, s.Call):
                    function = statement.function
                    values = [repr(node.value) for node in settings_of(function)] * specializes
                    alike.setdefault((shape_of(function, target), *values), {})[function] = layer
        for layers in alike.values():
            self._share(layers)

    def kernel_definitions(self) -> list[str]:
        return ["\n".join(kernel.definition(_summary(users))) for kernel, users in self._users.items()]

    def cpp_definitions(self) -> list[str]:
        """The headers, then a function around each piece of the user's C++."""
        includes = dict.fromkeys(filter(None, map(_includes, self.cpp_calls)))
        functions = []
        for statement, name in self.cpp_calls.items():
            head, body = _prototype(name, statement.parameters), [*statement.code.splitlines(), "return 0;"]
            unused = [f"(void){memory.name};" for memory in statement.parameters]
            function = [f'extern "C" {head};', head, "{", *indent(unused + body), "}"]
            functions.append("\n".join(guarded(statement.guard, function, [])))
        return [*includes, *functions]

    def record_definitions(self) -> list[str]:
        return [
            "\n".join(self.kernels[function].record(name, function))
            for function, name in self.records.items()
        ]

    def constant_declarations(self) -> list[str]:
        return [f"extern {self._declarator(memory)};" for memory in self._by_content.values()]

    def constant_definitions(self) -> list[str]:
        definitions = []
        for memory in self._by_content.values():
            assert memory.data is not None
            kind = "MIDGE_NARROW_CONSTANT" if memory.dtype.size < 4 else "MIDGE_CONSTANT"
            head = f"{kind} {self._declarator(memory)} = {{"
            definitions.append(
                "\n".join([comment(memory.name), head, initialiser(memory.data, memory.dtype), "};"])
            )
        return definitions

    def body(self, entry: Function, decorate: Decorate) -> list[str]:
        """An entry point's statements, which refer to its parameters by their own names."""
        printer = _EntryPrinter(self, entry, decorate)
        has_guards = any(isinstance(statement, s.Verbatim) for statement in s.statements(entry.body))
        unused = [
            f"(void){memory.name};" for memory in entry.parameters if has_guards or memory not in printer.used
        ]
        return unused + printer.block(entry.body)

    def _declarator(self, memory: Memory) -> str:
        assert memory.data is not None
        return f"const {type_name(memory.dtype)} {self.constants[memory]}[{max(memory.data.size, 1)}]"

    def _declare(self, statement: s.Statement, layer: s.OpBlock) -> None:
        if isinstance(statement, s.CallOut):
            self.prototypes[_prototype(statement.name, statement.parameters)] = None
        elif isinstance(statement, s.Verbatim):
            self.has_fallbacks |= bool(statement.otherwise)
            if statement.is_cpp:
                name = self.cpp_calls[statement] = self._names.new(f"{self._prefix}_{layer.label}_vendor")
                self.prototypes[_prototype(name, statement.parameters)] = None
            elif includes := _includes(statement):
                self.includes[includes] = None

    def _name_constants(self, statement: s.Statement, layer: s.OpBlock) -> None:
        roles = {node.memory: "value" for node in walk(s.operands(statement)) if isinstance(node, Load)}
        if isinstance(statement, s.Call | s.CallOut | s.Verbatim):
            pairs = zip(statement.arguments, statement.parameters, strict=True)
            roles |= {argument.memory: parameter.name for argument, parameter in pairs}
        for memory, role in roles.items():
            if memory.data is not None and memory not in self.constants:
                first = self._by_content.setdefault((memory.dtype.name, memory.data.tobytes()), memory)
                self.constants[memory] = self.constants.get(first) or self._names.new(
                    f"{self._prefix}_{layer.label}_{role}"
                )

    def _share(self, layers: dict[Function, s.OpBlock]) -> None:
        first = next(iter(layers))
        name = self._names.new(f"{first.name}_{first.parameters[0].dtype}")
        kernel = SharedKernel(name, list(layers), self.helpers)
        self._users[kernel] = list(dict.fromkeys(layer.comment for layer in layers.values()))
        for function, layer in layers.items():
            self.kernels[function] = kernel
            if kernel.has_record:
                self.records[function] = self._names.new(layer.label + "_layer")


class _EntryPrinter(StatementPrinter):
    def __init__(self, unit: Unit, entry: Function, decorate: Decorate) -> None:
        super().__init__(unit.helpers, Names(), entry.body)
        self._unit, self._decorate = unit, decorate
        self.spelt |= {memory: memory.name for memory in entry.parameters}
        self.spelt |= unit.constants.items()

    def statement(self, statement: s.Statement) -> list[str]:
        match statement:
            case s.OpBlock():
                return [comment(statement.comment), *self._decorate(statement, self.block(statement.body))]
            case s.Call(function, arguments):
                record = [f"&{self._unit.records[function]}"] if function in self._unit.records else []
                pointers = map(self._argument, function.parameters, arguments)
                return call_lines(self._unit.kernels[function].name, [*record, *pointers], ";")
            case s.CallOut():
                return self._checked_call(statement.name, statement, statement.status)
            case s.Verbatim(is_cpp=True):
                call = self._checked_call(self._unit.cpp_calls[statement], statement, VENDOR_FAILURE)
                return guarded(statement.guard, call, self.block(statement.otherwise))
            case s.Verbatim():
                return guarded(statement.guard, self._verbatim(statement), self.block(statement.otherwise))
        return super().statement(statement)

    def _checked_call(self, name: str, call: s.CallOut | s.Verbatim, status: int) -> list[str]:
        arguments = map(self._argument, call.parameters, call.arguments)
        return [f"if ({name}({', '.join(arguments)}) != 0) return {status};"]

    def _verbatim(self, statement: s.Verbatim) -> list[str]:
        pointers = [
            f"{pointer_type(parameter)}const {parameter.name} = {self._argument(parameter, argument)};"
            for parameter, argument in zip(statement.parameters, statement.arguments, strict=True)
        ]
        return ["{", *indent([*pointers, *statement.code.splitlines()]), "}"]

    def _argument(self, parameter: Memory, argument: Pointer) -> str:
        text = self.pointer(argument)
        if argument.memory.data is not None:
            return text
        return cast_bytes(text, parameter.dtype, parameter.writable)


def _prototype(name: str, parameters: Sequence[Memory]) -> str:
    return f"int {name}({', '.join(pointer_type(memory) + memory.name for memory in parameters) or 'void'})"


def _includes(statement: s.Verbatim) -> str:
    includes = [f'#include "{header}"' for header in statement.headers]
    return "\n".join(guarded(statement.guard, includes, [])) if includes else ""


def _with_layers(layer: s.OpBlock) -> Iterator[tuple[s.Statement, s.OpBlock]]:
    """Each statement, with the innermost layer around it."""
    owners = dict.fromkeys(s.statements(layer.body), layer)
    for nested in list(owners):
        if isinstance(nested, s.OpBlock):
            owners |= dict.fromkeys(s.statements(nested.body), nested)
    yield from owners.items()


def _summary(users: list[str]) -> str:
    return f"For {users[0]}" + (f" and {len(users) - 1} more." if users[1:] else ".")
