"""The range of an index within one kernel, whose settings and loops are known.

An index is kept as a sum of multiples of symbols, such as loop counters. A symbol is bounded by sums of
earlier ones, so that the cells of a window are seen to stay inside wherever the window lies.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from midge.dtypes import BOOL, INDEX, Array
from midge.ir import expr as e
from midge.ir.bounds import Bounds, Range

_Number: TypeAlias = int | Fraction
_Terms: TypeAlias = tuple[tuple[int, _Number], ...]  # each symbol with its factor, the earliest first
_Memo: TypeAlias = dict[_Terms, _Number]


class _Sum(NamedTuple):
    """A linear expression: its terms, plus any number from `low` to `high`."""

    low: _Number
    high: _Number
    terms: _Terms = ()

    @property
    def is_exact(self) -> bool:
        return self.low == self.high

    def plus(self, other: _Sum) -> _Sum:
        return _Sum(self.low + other.low, self.high + other.high, _added(self.terms, other.terms, 1))

    def shifted(self, amount: _Number) -> _Sum:
        return _Sum(self.low + amount, self.high + amount, self.terms)

    def times(self, scale: _Number) -> _Sum:
        low, high = (self.low, self.high) if scale > 0 else (self.high, self.low)
        return _Sum(low * scale, high * scale, _added((), self.terms, scale))


@dataclass(frozen=True)
class _Symbol:
    """An unknown value. For each list in `above`, it is at most one of those sums. Likewise for `below`."""

    below: Sequence[Sequence[_Sum]]
    above: Sequence[Sequence[_Sum]]


class Ranges(Bounds):
    def __init__(self, values_of: Callable[[e.Memory], Array | None]) -> None:
        """`values_of` gives the values of a constant array."""
        super().__init__()
        self._values_of = values_of
        self._definitions: dict[e.Expr, e.Expr] = {}
        self._sums: dict[e.Expr, _Sum] = {}
        self._symbols: list[_Symbol] = []
        self._memos: dict[tuple[_Sum, ...], _Memo] = {}

    def define(self, var: e.Var, value: e.Expr) -> None:
        """A variable that never changes."""
        self._definitions[var] = value

    def count(self, counter: e.Var, start: e.Expr, stop: e.Expr, step: int) -> bool:
        """A loop's counter. Returns whether the loop can run at all."""
        first, last = self._sum(start), self._sum(stop).shifted(-1)
        distance = self._range(last.plus(first.times(-1)))[1]
        self._sums[counter] = self._symbol([[first]], [[last], [first.shifted(distance - distance % step)]])
        return distance >= 0

    def is_fixed(self, index: e.Expr) -> bool:
        """Whether it would have the same value at a later statement."""
        return self._sum(index).is_exact

    def of_sum(self, a: e.Expr, b: e.Expr, conditions: Sequence[e.Expr]) -> Range:
        """The range of a + b, given that the conditions hold."""
        if isinstance(b, e.Const) and not conditions:  # most accesses of an unrolled kernel
            low, high = self.of(a)
            return low + b.value, high + b.value
        facts = tuple(fact for condition in conditions for fact in self._facts(condition))
        return self._range(self._sum(a).plus(self._sum(b)), facts)

    def _unwrapped(self, node: e.Expr) -> Range:
        if node.dtype is INDEX:
            return self._range(self._sum(node))
        return self._plain_range(node)

    def _plain_range(self, node: e.Expr) -> Range:
        if not node.dtype.is_float:
            if isinstance(node, e.Setting):
                return int(node.value), int(node.value)
            if node in self._definitions:
                return self.of(self._definitions[node])
            if isinstance(node, e.Load) and node.dtype is node.memory.dtype:
                values = self._values_of(node.memory)
                if values is not None and values.size:
                    return int(values.min()), int(values.max())
        return super()._unwrapped(node)

    def _sum(self, node: e.Expr) -> _Sum:
        if node not in self._sums:
            self._sums[node] = self._new_sum(node)
        return self._sums[node]

    def _new_sum(self, node: e.Expr) -> _Sum:
        if isinstance(node, e.Const | e.Setting) and node.lanes == 1:
            return _Sum(int(node.value), int(node.value))
        if node in self._definitions:
            value = self._sum(self._definitions[node])
            return value if value.is_exact else self._symbol([[value]], [[value]])
        if isinstance(node, e.Binary):
            a, b = self._sum(node.args[0]), self._sum(node.args[1])
            constant = b.low if b.is_exact and not b.terms else None
            match node.op:
                case "add":
                    return a.plus(b)
                case "sub":
                    return a.plus(b.times(-1))
                case "mul" if constant is not None:
                    return a.times(constant)
                case "mul" if a.is_exact and not a.terms:
                    return b.times(a.low)
                # A symbol must mean one value, and so cannot depend on memory or on a variable that changes.
                case "min" if a.is_exact and b.is_exact:
                    return self._symbol([[a, b]], [[a], [b]])
                case "max" if a.is_exact and b.is_exact:
                    return self._symbol([[a], [b]], [[a, b]])
                case "div" if a.is_exact and constant and constant > 0:
                    return self._quotient(a, constant)
        return _Sum(*self._plain_range(node))

    def _quotient(self, dividend: _Sum, divisor: _Number) -> _Sum:
        low, high = (int(Fraction(end, divisor)) for end in self._range(dividend))
        least, most = (each.times(Fraction(1, divisor)) for each in (dividend.shifted(1 - divisor), dividend))
        return self._symbol([[_Sum(low, low)], [least]], [[_Sum(high, high)], [most, _Sum(0, 0)]])

    def _symbol(self, below: Sequence[Sequence[_Sum]], above: Sequence[Sequence[_Sum]]) -> _Sum:
        self._symbols.append(_Symbol(below, above))
        return _Sum(0, 0, ((len(self._symbols) - 1, 1),))

    def _facts(self, condition: e.Expr) -> list[_Sum]:
        """What a true condition proves, as sums that are at most 0."""
        if isinstance(condition, e.Binary) and (condition.op, condition.dtype) == ("and", BOOL):
            return list(itertools.chain(*map(self._facts, condition.args)))
        if isinstance(condition, e.Compare) and condition.args[0].dtype is INDEX and condition.op[0] in "lg":
            less, more = map(self._sum, condition.args[:: 1 if condition.op[0] == "l" else -1])
            fact = less.plus(more.times(-1)).shifted(condition.op in ("lt", "gt"))
            return [fact] if fact.terms else []
        return []

    def _range(self, total: _Sum, facts: tuple[_Sum, ...] = ()) -> Range:
        if not total.terms:
            return math.ceil(total.low), math.floor(total.high)
        memo = self._memos.setdefault(facts, {(): 0})
        negated = tuple([(symbol, -factor) for symbol, factor in total.terms])
        low = total.low - self._highest(negated, facts, memo)
        return math.ceil(low), math.floor(total.high + self._highest(total.terms, facts, memo))

    def _highest(self, terms: _Terms, facts: tuple[_Sum, ...], memo: _Memo) -> _Number:
        """Puts a bound in place of the latest symbol, or else first splits an earlier one into its cases."""
        if terms not in memo:
            results = []
            for position, (number, factor) in enumerate(terms):
                symbol, is_latest = self._symbols[number], position == len(terms) - 1
                choices = symbol.above if factor > 0 else symbol.below
                if not is_latest and len(choices[0]) == 1:
                    continue
                rest = terms[:position] + terms[position + 1 :]
                for cases in [*choices, *_bounds_from(facts, number, factor)] if facts else choices:
                    highs = [
                        (high if factor > 0 else low) * factor
                        + self._highest(_added(rest, more, factor), facts, memo)
                        for low, high, more in cases
                    ]
                    results.append(max(highs))
            memo[terms] = min(results)
        return memo[terms]


def _added(terms: _Terms, more: _Terms, scale: _Number) -> _Terms:
    if not more:
        return terms
    factors = dict(terms)
    for symbol, factor in more:
        factors[symbol] = factors.get(symbol, 0) + factor * scale
    return tuple(sorted([term for term in factors.items() if term[1]]))


def _bounds_from(facts: Sequence[_Sum], symbol: int, sign: _Number) -> list[list[_Sum]]:
    """What the facts say of their latest symbol: from above if the sign is positive, or else from below."""
    return [
        [_Sum(fact.low, fact.high, fact.terms[:-1]).times(-fact.terms[-1][1])]
        for fact in facts
        if fact.terms[-1] == (symbol, 1 if sign > 0 else -1)
    ]
