"""Finds the constants that steer a function: those that can change where it reads and writes, or how long it
loops. The others change only the values that it stores, so any bits may stand in their place.

Every address and every loop bound is an index. So a constant steers if it can reach a conversion to one.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from midge.dtypes import INDEX
from midge.ir import expr as e
from midge.ir import statements as s
from midge.ir.bounds import Bounds

_Part: TypeAlias = e.Expr | e.Memory


def steering(body: s.Body, is_confined: bool) -> set[_Part]:
    """The settings, variables and arrays that steer, among other nodes.

    A function that `is_confined` stays inside its arrays whatever it compares or finds in the arena, and
    inside a table whatever its settings are.
    """
    sources: defaultdict[_Part, list[_Part]] = defaultdict(list)
    pending: list[_Part] = []
    for statement in s.statements(body):
        match statement:
            case s.Let(var, value) | s.Assign(var, value):
                sources[var].append(value)
            case s.Point(memory, start):
                sources[memory].append(start.memory)
                sources[start.memory].append(memory)
            case s.Store(pointer, value) if not is_confined:
                sources[pointer.memory].append(value)
            case s.Invoke(subroutine, arguments):
                inner = steering(subroutine.body, is_confined)
                pending += [
                    argument.memory if isinstance(argument, e.Pointer) else argument
                    for parameter, argument in zip(subroutine.parameters, arguments, strict=True)
                    if parameter in inner and parameter.dtype is not INDEX
                ]
    nodes = list(e.walk(s.expressions(body)))
    lookups = {
        node.args[0]: node for node in nodes if isinstance(node, e.Load) and node.memory.data is not None
    }
    clamped: list[_Part] = []
    for node in nodes:
        if node.dtype is INDEX and isinstance(node, e.Convert | e.Load):
            if node not in lookups or not _stays_in_its_table(lookups[node]):
                (clamped if is_confined and node in lookups else pending).append(node)
        elif isinstance(node, e.Binary) and node.op == "div" and not node.dtype.is_float:
            pending.append(node.args[1])  # zero would trap
    arrays = (part for part in _reached(clamped, sources, is_confined) if isinstance(part, e.Memory))
    return _reached(pending, sources, is_confined).union(arrays)


def _reached(pending: list[_Part], sources: Mapping[_Part, list[_Part]], is_confined: bool) -> set[_Part]:
    found: set[_Part] = set()
    while pending:
        part = pending.pop()
        if part not in found and not (is_confined and isinstance(part, e.Compare)):
            found.add(part)
            pending += sources.get(part, ())
            if isinstance(part, e.Expr):
                pending += [part.memory] if isinstance(part, e.Load) else part.args
    return found


def _stays_in_its_table(load: e.Load) -> bool:
    if load.memory.data is None or load.dtype is not load.memory.dtype:
        return False
    low, high = Bounds().of(load.args[0])
    return low >= 0 and high < load.memory.data.size
