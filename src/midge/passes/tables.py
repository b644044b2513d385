"""Fuses elementwise steps into one table, where they start from one tensor of bytes and end in another.

Such are the float ops that a converter leaves between a DEQUANTIZE and a QUANTIZE, and an activation that
comes in pieces, as swish does: x * logistic(x).
"""

from dataclasses import replace

import numpy as np

from midge.dtypes import BOOL, Array
from midge.fixedpoint.formulas import Lookup
from midge.ir import evaluate
from midge.steps import Block, Buffer, Map, Program, Step, View, identity, walk
from midge.steps.base import readers_of, writers_of

_MOST_STEPS = 64  # in one table, which keeps the search linear


def tabulate_chains(program: Program) -> Program:
    search, changes = _Search(program), dict[Step, Block]()
    for last in reversed(program.body):
        if last not in changes and (found := search.ending_in(last)):
            source, chain = found
            changes |= {step: [] for step in chain}
            changes[last] = [_as_table(source, chain)]
    return program.replacing(changes)


class _Search:
    def __init__(self, program: Program) -> None:
        self._readers, self._writers = readers_of(program), writers_of(program)
        self._places = {step: place for place, step in enumerate(walk(program.body))}
        self._maps: dict[Step, Map] = {s: s for s in program.body if isinstance(s, Map) and _may_join(s)}

    def ending_in(self, last: Step) -> tuple[Buffer, list[Map]] | None:
        """The most steps up to `last` whose values nobody else needs, and the bytes that they start from."""
        if last not in self._maps or self._maps[last].output.dtype.size > 1:
            return None
        chain, found = [self._maps[last]], None
        sources = _sources(chain[0])
        while len(chain) < _MOST_STEPS and (earlier := self._only_for(chain, sources)):
            chain.insert(0, earlier)
            sources = sources - {earlier.output.buffer} | _sources(earlier)
            if len(sources) == 1 and self._can_index(source := next(iter(sources)), earlier):
                found = source, list(chain)
        return found

    def _only_for(self, chain: list[Map], sources: set[Buffer]) -> Map | None:
        """The step that wrote the newest of `sources`, if it did so for the chain alone."""
        newest = max(sources, key=self._last_write)
        writers = self._writers[newest]
        is_private = len(writers) == 1 and all(reader in chain for reader in self._readers[newest])
        is_earlier = self._last_write(newest) < self._places[chain[0]]
        return self._maps.get(writers[0]) if is_private and is_earlier else None

    def _can_index(self, source: Buffer, first: Map) -> bool:
        is_settled = self._last_write(source) < self._places[first]
        return source.dtype.size == 1 and source.dtype is not BOOL and is_settled

    def _last_write(self, buffer: Buffer) -> int:
        writers = self._writers[buffer]
        return self._places[writers[-1]] if writers else -1


def _as_table(source: Buffer, chain: list[Map]) -> Map:
    values = {source: Lookup.inputs(source.dtype)}

    def read(view: View) -> Array:
        return values[view.buffer] if view.constant is None else np.full(256, view.constant.flat[0])

    for step in chain:
        values[step.output.buffer] = evaluate(step.formula, *map(read, step.inputs))
    last = chain[-1]
    indices = View.whole(source).reshape(*last.output.shape)
    return replace(last, inputs=[indices], formula=Lookup(values[last.output.buffer]))


def _may_join(step: Map) -> bool:
    """Whether a step maps whole tensors, and perhaps single constants, to the whole of another."""
    tensors = [view for view in step.inputs if view.constant is None or view.ends != (0, 0)]
    are_whole = all(view.is_whole_tensor for view in (step.output, *tensors))
    return step.formula is not identity and bool(tensors) and are_whole


def _sources(step: Map) -> set[Buffer]:
    return {view.buffer for view in step.inputs if view.constant is None}
