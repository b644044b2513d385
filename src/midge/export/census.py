"""Counts what a function is made of, from which its flash and its stack are worked out without a compiler."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable

from midge.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from midge.ir import expr as e
from midge.ir import statements as s
from midge.ir.assembly import Assembly, Instruction
from midge.isa import Target


class Operation(enum.Enum):
    INTEGER = enum.auto()  # of up to 32 bits
    LONG = enum.auto()  # of 64 bits
    FLOAT = enum.auto()
    DOUBLE = enum.auto()
    SELECT = enum.auto()  # with minima and maxima
    MEMORY = enum.auto()  # a load or a store
    BRANCH = enum.auto()  # a loop or a condition
    ARGUMENT = enum.auto()  # of a call


class Routine(enum.Enum):
    """What a core may lack, and then gets from the compiler's library."""

    INTEGER_DIVISION = enum.auto()
    LONG_PRODUCT = enum.auto()
    LONG_DIVISION = enum.auto()
    FLOATS = enum.auto()
    FLOAT_DIVISION = enum.auto()
    DOUBLES = enum.auto()
    DOUBLE_DIVISION = enum.auto()


_ROUTINES = {
    (Operation.INTEGER, "div"): {Routine.INTEGER_DIVISION},
    (Operation.LONG, "mul"): {Routine.LONG_PRODUCT},
    (Operation.LONG, "div"): {Routine.LONG_DIVISION},
    (Operation.FLOAT, "div"): {Routine.FLOAT_DIVISION},
    (Operation.DOUBLE, "div"): {Routine.DOUBLE_DIVISION},
}
_ROUTINES_OF_TYPES = {Operation.FLOAT: {Routine.FLOATS}, Operation.DOUBLE: {Routine.DOUBLES}}


class Census:
    """The counts for one function as C has it: with its helpers inlined, without those it calls."""

    def __init__(self, body: s.Body, target: Target) -> None:
        self._target = target
        self.operations: Counter[Operation] = Counter()
        self.routines: set[Routine] = set()
        self.variables = 0  # with its settings
        self.array_bytes = 0  # on the stack
        self.most_arguments = 0  # of any call
        self.subroutines: dict[str, s.Subroutine] = {}
        for statement in s.statements(body):
            self._count_statement(statement)
            self._count_nodes(s.operands(statement))
        self.variables += sum(isinstance(node, e.Setting) for node in e.walk(s.expressions(body)))

    def _count_statement(self, statement: s.Statement) -> None:
        self.variables += isinstance(statement, s.Let | s.Point | s.For)
        match statement:
            case s.Local(memory, count):
                self.array_bytes += count * memory.dtype.size
            case s.Store():
                self.operations[Operation.MEMORY] += 1
            case s.For() | s.Repeat() | s.If():
                self.operations[Operation.BRANCH] += 1
            case s.Call() | s.CallOut() | s.Verbatim() | s.Invoke():
                self.operations[Operation.ARGUMENT] += len(statement.arguments) + 1
                self.most_arguments = max(self.most_arguments, len(statement.arguments))
        if isinstance(statement, s.Invoke):
            self.subroutines[statement.subroutine.name] = statement.subroutine

    def _count_nodes(self, roots: Iterable[e.Expr]) -> None:
        for node in e.walk(roots):
            if isinstance(node, e.Apply):
                self._count_primitive(node)
            elif node.args:
                operation = _operation(node)
                self.operations[operation] += 1
                self.routines |= _ROUTINES_OF_TYPES.get(operation, set())
                if isinstance(node, e.Binary):
                    self.routines |= _ROUTINES.get((operation, node.op), set())

    def _count_primitive(self, node: e.Apply) -> None:
        primitive = node.primitive
        # Constants stay as they are, since a replacement may depend on their values.
        args = [e.variable("x", arg.dtype) if arg.args else arg for arg in node.args]
        replace = self._target.replacements.get(primitive)
        if replace and (replacement := replace(*args)) is not None:
            self._count_nodes([replacement])
        elif isinstance(primitive, Instruction) and self._target.has(primitive.extension):
            self.operations[Operation.INTEGER] += 1
        else:
            self._count_nodes([primitive.expand(*args)])


def assembly_for(subroutine: s.Subroutine, target: Target) -> Assembly | None:
    assembly = subroutine.assembly
    return assembly if assembly and target.has(assembly.extension) else None


def _operation(node: e.Expr) -> Operation:
    types = {each.dtype for each in (node, *node.args)}
    if isinstance(node, e.Load):
        return Operation.MEMORY
    if not isinstance(node, e.Select | e.Bitcast) and types & {FLOAT32, FLOAT64}:
        return Operation.DOUBLE if FLOAT64 in types else Operation.FLOAT
    if types & {INT64, UINT64}:
        return Operation.LONG
    picks = isinstance(node, e.Select) or (isinstance(node, e.Binary) and node.op in ("min", "max"))
    return Operation.SELECT if picks else Operation.INTEGER
