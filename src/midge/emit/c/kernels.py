"""Prints one C function for all the layers whose kernels differ only in their settings.

A setting that they agree on becomes a literal. The others go in a constant record for each layer.
"""

from __future__ import annotations

from collections.abc import Sequence

from midge.dtypes import INDEX, INT8, INT16, INT32, UINT8, UINT16, DType
from midge.emit.c.functions import StatementPrinter, pointer_type
from midge.emit.c.spelling import Names, call_lines, comment, filled, indent, literal, type_name
from midge.emit.c.values import Helpers
from midge.ir import Function
from midge.ir.expr import Setting, walk
from midge.ir.statements import expressions
from midge.isa import Target


def settings_of(function: Function) -> list[Setting]:
    return [node for node in walk(expressions(function.body)) if isinstance(node, Setting)]


def shape_of(function: Function, target: Target) -> str:
    """Equal for two functions that are the same but for their settings' values."""
    printer = StatementPrinter(Helpers(target), Names(), function.body)
    printer.spelt |= {memory: f"{pointer_type(memory)}{n}" for n, memory in enumerate(function.parameters)}
    printer.spelt |= {node: f"{node.dtype} {node.name} {n}" for n, node in enumerate(settings_of(function))}
    return "\n".join([*printer.spelt.values(), *printer.block(function.body)])


class SharedKernel:
    def __init__(self, name: str, functions: Sequence[Function], helpers: Helpers) -> None:
        self.name = name
        self._function = functions[0]
        self._printer = StatementPrinter(helpers, Names(["layer"]), self._function.body)
        for memory in self._function.parameters:
            self._printer.spelt[memory] = self._printer.names.new(memory.name)
        self._fields: dict[str, tuple[DType, dict[Function, str]]] = {}
        self._locals: list[str] = []
        declared: dict[tuple[object, ...], str] = {}
        for copies in zip(*map(settings_of, functions), strict=True):
            node, values = copies[0], [copy.value for copy in copies]
            if node in self._printer.used:
                key = (node.name, node.dtype, *map(repr, values))
                if key not in declared:
                    declared[key] = self._declare(node, dict(zip(functions, values, strict=True)))
                self._printer.spelt[node] = declared[key]
                if not node.dtype.is_float:
                    self._printer.bounds.known[node] = (int(min(values)), int(max(values)))

    @property
    def has_record(self) -> bool:
        return bool(self._fields)

    def definition(self, note: str) -> list[str]:
        spelt, function = self._printer.spelt, self._function
        parameters = [pointer_type(memory) + spelt[memory] for memory in function.parameters]
        unused = [
            f"(void){spelt[memory]};" for memory in function.parameters if memory not in self._printer.used
        ]
        record = []
        if self.has_record:
            parameters.insert(0, f"const struct {self.name}_settings *layer")
            fields = [f"{type_name(dtype)} {field};" for field, (dtype, _) in self._sorted_fields()]
            record = [f"struct {self.name}_settings {{", *indent(fields), "};", ""]
        body = indent([*self._locals, *unused, *self._printer.block(function.body)])
        return [
            *record,
            comment(note),
            *call_lines(f"MIDGE_KERNEL void {self.name}", parameters),
            "{",
            *body,
            "}",
        ]

    @property
    def record_bytes(self) -> int:
        return sum(dtype.size for dtype, _ in self._fields.values())

    def record(self, name: str, function: Function) -> list[str]:
        """Comments name the fields, since C++ has had designators only since C++20."""
        values = [f"{comment(field)} {by_layer[function]}" for field, (_, by_layer) in self._sorted_fields()]
        return [f"static const struct {self.name}_settings {name} = {{", *indent(filled(values)), "};"]

    def _declare(self, node: Setting, values: dict[Function, int | float]) -> str:
        name = self._printer.names.new(node.name)
        if len({repr(value) for value in values.values()}) == 1:
            source = literal(node.value, node.dtype)
        else:
            dtype = _narrowest(list(values.values()), node.dtype)
            self._fields[name] = (
                dtype,
                {function: literal(value, dtype) for function, value in values.items()},
            )
            source = f"layer->{name}"
        self._locals.append(f"const {type_name(node.dtype)} {name} = {source};")
        return name

    def _sorted_fields(self) -> list[tuple[str, tuple[DType, dict[Function, str]]]]:
        """The record's fields, widest first, so that C leaves no gaps between them."""
        return sorted(self._fields.items(), key=lambda field: -field[1][0].size)


def _narrowest(values: list[int | float], dtype: DType) -> DType:
    if dtype.is_float:
        return dtype
    fitting = (
        narrow
        for narrow in (INT8, UINT8, INT16, UINT16)
        if narrow.min <= min(values) <= max(values) <= narrow.max
    )
    return next(fitting, INT32 if dtype is INDEX else dtype)
