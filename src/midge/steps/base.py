"""What every step has, and the program that steps make up."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from midge.dtypes import Array
from midge.graph import Graph, Op, Subgraph, Tensor
from midge.ir import Expr
from midge.steps.buffers import Buffer, View

Formula: TypeAlias = Callable[..., Expr]
Verdict: TypeAlias = Literal["refuses", "aborts", "wrong"]
Build: TypeAlias = Literal["CMSIS-NN", "esp-nn"]
Block: TypeAlias = list["Step"]
Readers: TypeAlias = defaultdict[Buffer, list["Step | None"]]


@dataclass(frozen=True)
class Origin:
    """The op that a step came from."""

    subgraph: int
    index: int
    kind: str

    def __str__(self) -> str:
        where = f" of subgraph {self.subgraph}" if self.subgraph else ""
        return f"op {self.index}{where} ({self.kind})"


class Workspace:
    """An array for each buffer, shared with no other."""

    def __init__(self) -> None:
        self._arrays: dict[Buffer, Array] = {}
        self.between_turns: Callable[[], None] = lambda: None  # raises to end a While

    def __getitem__(self, view: View) -> Array:
        buffer = view.buffer
        if buffer not in self._arrays:
            self._arrays[buffer] = (
                np.zeros(buffer.size, buffer.dtype.numpy) if buffer.data is None else buffer.data
            )
        return view.within(self._arrays[buffer])

    def __setitem__(self, view: View, values: Array) -> None:
        np.copyto(self[view], values, casting="no")


@dataclass(eq=False, kw_only=True)
class Step(ABC):
    origin: Origin | None = None
    may_reorder: bool = False  # no integer depends on the order in which its floats are combined
    is_updatable: bool = False  # a blob may replace its values, so its code must not depend on them
    whole: Step | None = None  # that it is a piece of

    @property
    @abstractmethod
    def reads(self) -> Sequence[View]: ...

    @property
    def writes(self) -> Sequence[View]:
        return ()

    @property
    def blocks(self) -> Sequence[Block]:
        return ()

    @property
    def parts(self) -> Sequence[Step]:
        """The steps that were fused into it, or else itself."""
        return (self,)

    def with_blocks(self, blocks: Sequence[Block]) -> Step:
        """The same step around other blocks, given in the order of `blocks`."""
        return self

    @property
    def work(self) -> int:
        """Roughly how many terms the step works out, without the steps nested in it."""
        return max((view.size for view in (*self.reads, *self.writes)), default=0)

    @abstractmethod
    def evaluate(self, workspace: Workspace) -> None:
        """The reference kernel."""


class Computation(Step):
    """A step that gets a kernel."""


@dataclass(eq=False)
class Producer(Computation):
    """A computation that fills one view."""

    output: View

    @property
    def writes(self) -> Sequence[View]:
        return (self.output,)


@dataclass(frozen=True)
class Finding:
    """A place where TFLM would refuse the model, abort, or give a wrong answer."""

    origin: Origin | None  # None for the model as a whole
    verdict: Verdict
    cause: str
    remedy: str
    build: Build | None = None  # None for TFLM's reference kernels, and so for every build


@dataclass(frozen=True)
class Operands:
    """Where an op's tensors live. One that is absent, or a variable's handle, has no view."""

    op: Op
    inputs: Sequence[View | None]
    outputs: Sequence[View | None]


@dataclass(frozen=True, eq=False)
class Rings:
    """Buffers whose guests lie a stride further on at each inference: see passes/rings.py."""

    turn: View  # the count of strides
    strides: dict[Buffer, int]  # of each ring, in bytes
    hosts: dict[Buffer, View]  # where each guest lives at turn 0
    saved_copies: set[Step]


@dataclass(frozen=True, eq=False)
class Program:
    """A model as steps. A pass returns a new one, and changes neither this one nor its steps."""

    graph: Graph
    main: Subgraph
    reset: Block  # gives the state its first values
    body: Block
    tensors: dict[Tensor, View]  # those of the main subgraph
    origins: list[Origin]  # every op, with or without steps
    layers: dict[Origin, Operands]  # the ops of the main subgraph
    findings: list[Finding]
    state: dict[str, View]  # what lasts between inferences, by the names in `Model.state`
    variables: dict[str, int]  # each resource variable's name, and the byte that a reset fills it with
    other_arithmetics: tuple[str, ...]  # those whose integers can differ from the default's
    moved_outputs: list[View] | None = None  # if they do not lie where their tensors do
    rings: Rings | None = None

    @property
    def main_index(self) -> int:
        """0, unless the program is for another signature."""
        return self.graph.subgraphs.index(self.main)

    def origin(self, index: int) -> Origin:
        """The origin of the main subgraph's op at this index."""
        return Origin(self.main_index, index, self.main.ops[index].kind)

    def replacing(self, changes: Mapping[Step, Block]) -> Program:
        """The program with other steps, or none, in place of some at the top of its body."""
        return replace(self, body=[new for step in self.body for new in changes.get(step, [step])])

    @property
    def inputs(self) -> list[View]:
        return [self.tensors[tensor] for tensor in self.main.inputs]

    @property
    def outputs(self) -> list[View]:
        return self.moved_outputs or [self.tensors[tensor] for tensor in self.main.outputs]


def run(block: Block, workspace: Workspace) -> None:
    for step in block:
        step.evaluate(workspace)


def walk(block: Block) -> Iterator[Step]:
    """Every step, each before those nested in it."""
    for step in block:
        yield step
        for nested in step.blocks:
            yield from walk(nested)


def readers_of(program: Program) -> Readers:
    """Who reads each buffer. A step is listed once for each view. None is the caller, who reads outputs."""
    readers: Readers = defaultdict(list)
    for step in walk(program.body):
        for view in step.reads:
            readers[view.buffer].append(step)
    for view in program.outputs:
        readers[view.buffer].append(None)
    return readers


def writers_of(program: Program) -> defaultdict[Buffer, list[Step]]:
    """Who writes each buffer, in the order of `walk`. A step is listed once for each view."""
    writers: defaultdict[Buffer, list[Step]] = defaultdict(list)
    for step in walk(program.body):
        for view in step.writes:
            writers[view.buffer].append(step)
    return writers
