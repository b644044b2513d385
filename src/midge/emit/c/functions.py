"""Prints statements."""

from __future__ import annotations

from midge.emit.c.assembly import assembly_function
from midge.emit.c.spelling import Names, call_lines, comment, guarded, indent, literal, type_name
from midge.emit.c.values import Helpers, ValuePrinter
from midge.ir import Expr, Memory, Pointer
from midge.ir import statements as s
from midge.ir.expr import Load, Setting, walk


def pointer_type(memory: Memory) -> str:
    return f"{'' if memory.writable else 'const '}{type_name(memory.dtype)} *"


class StatementPrinter(ValuePrinter):
    def __init__(self, helpers: Helpers, names: Names, body: s.Body) -> None:
        super().__init__(helpers, names)
        self.used: set[Expr | Memory] = set()  # what is not used is not declared, to keep compilers quiet
        self._dropped: set[s.Statement] = set()
        for statement in reversed(list(s.statements(body))):
            self._note_uses(statement)

    def block(self, body: s.Body) -> list[str]:
        return [
            line for statement in body if statement not in self._dropped for line in self.statement(statement)
        ]

    def statement(self, statement: s.Statement) -> list[str]:
        if isinstance(statement, s.Repeat):
            test = self.block(statement.test) + self.temporaries([statement.condition])
            leave = f"if (!({self.text(statement.condition)})) break;"
            return ["for (;;) {", *indent([*test, leave, *self.block(statement.body)]), "}"]
        return self.temporaries(s.operands(statement)) + self._simple(statement)

    def _simple(self, statement: s.Statement) -> list[str]:
        if (
            self.helpers.is_wary
            and isinstance(statement, s.Let | s.Assign)
            and self.comes_from_data(statement.value)
        ):
            self.from_data.add(statement.var)
        match statement:
            case s.Let(var, value, mutable):
                text, self.spelt[var] = self.text(value), self.names.new(var.name)
                if not mutable and not value.dtype.is_float:
                    self.bounds.known[var] = self.bounds.of(value)
                return [f"{'' if mutable else 'const '}{type_name(var.dtype)} {self.spelt[var]} = {text};"]
            case s.Point(memory, start):
                self.spelt[memory] = self.names.new(memory.name)
                return [f"{pointer_type(memory)}{self.spelt[memory]} = {self.pointer(start)};"]
            case s.Local(memory, count):
                self.spelt[memory] = self.names.new(memory.name)
                return [f"{type_name(memory.dtype)} {self.spelt[memory]}[{count}];"]
            case s.Invoke(subroutine, arguments):
                if subroutine.name not in self.helpers.definitions:
                    self.helpers.definitions[subroutine.name] = _definition(subroutine, self.helpers)
                texts = [
                    self.pointer(arg) if isinstance(arg, Pointer) else self.text(arg) for arg in arguments
                ]
                return call_lines(subroutine.name, texts, ";")
            case s.Assign(var, value):
                return [f"{self.spelt[var]} = {self.text(value)};"]
            case s.Store(pointer, value):
                return [f"{self.spelt[pointer.memory]}[{self.text(pointer.offset)}] = {self.text(value)};"]
            case s.For(counter, start, stop, step, body):
                # The bound is worked out on each turn, so it must not read what the body changes.
                name = self.spelt[counter] = self.names.new(counter.name)
                advance = f"{name}++" if step == 1 else f"{name} += {step}"
                head = f"for (int32_t {name} = {self.text(start)}; {self.text(counter < stop)}; {advance}) {{"
                return [head, *indent(self.block(body)), "}"]
            case s.If(condition, body, otherwise):
                lines = [f"if ({self.text(condition)}) {{", *indent(self.block(body))]
                return [*lines, *(["} else {", *indent(self.block(otherwise))] if otherwise else []), "}"]
            case s.Return(status):
                return [f"return {status};"]
        raise TypeError(f"a kernel has no {type(statement).__name__}")

    def _note_uses(self, statement: s.Statement) -> None:
        match statement:
            case s.Let(declared, mutable=False) | s.Point(declared) if declared not in self.used:
                self._dropped.add(statement)
                return
        self.used.update(pointer.memory for pointer in s.pointers(statement))
        for node in walk(s.operands(statement)):
            self.used.add(node.memory if isinstance(node, Load) else node)


def _definition(subroutine: s.Subroutine, helpers: Helpers) -> str:
    printer = StatementPrinter(helpers, Names(), subroutine.body)
    printer.spelt = {parameter: printer.names.new(parameter.name) for parameter in subroutine.parameters}
    parameters = [
        (pointer_type(parameter) if isinstance(parameter, Memory) else f"{type_name(parameter.dtype)} ")
        + name
        for parameter, name in printer.spelt.items()
    ]
    ignored = [f"(void){name};" for parameter, name in printer.spelt.items() if parameter not in printer.used]
    settings = (node for node in printer.used if isinstance(node, Setting))
    printer.spelt |= {node: f"({literal(node.value, node.dtype)})" for node in settings}
    lines = [
        *call_lines(f"MIDGE_KERNEL void {subroutine.name}", parameters),
        "{",
        *indent(ignored + printer.block(subroutine.body)),
        "}",
    ]
    if (assembly := subroutine.assembly) and helpers.target.has(assembly.extension):
        symbol = f"{helpers.prefix}_{subroutine.name}"
        function = assembly_function(subroutine.name, symbol, parameters, assembly)
        lines = guarded(helpers.guard(assembly.extension), function, lines)
        helpers.has_assembly = True
    return "\n".join([comment(subroutine.note), *lines])
