"""A step with loops of its own, for what no other form can say."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from midge.dtypes import Array
from midge.ir import Builder, Function, Memory, Pointer
from midge.ir.interpret import interpreter
from midge.steps.base import Computation, Workspace
from midge.steps.buffers import View


@dataclass(eq=False)
class Routine(Computation):
    """`body(builder, **pointers)` writes scalar statements, given a pointer for each dense view by its key.

    It must fill each of `outputs` before it reads from it, so scratch memory goes there too.
    """

    name: str
    body: Callable[..., None]
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]
    updates: Mapping[str, View] = field(default_factory=dict)  # read and written, such as state
    folds: bool = True  # false keeps it for run time even if its inputs are all constant
    max_lanes: int = 1  # a vector kernel may give `body` any power of two up to this one, as `lanes`
    passes: int = 1  # how often it may go over its largest view
    known_output: Array | None = field(default=None, repr=False)  # if it decodes a constant
    facts: Mapping[str, int] = field(default_factory=dict)  # for tuned kernels, which know it by its name

    @property
    def reads(self) -> Sequence[View]:
        return [*self.inputs.values(), *self.updates.values()]

    @property
    def writes(self) -> Sequence[View]:
        return [*self.outputs.values(), *self.updates.values()]

    @property
    def views(self) -> dict[str, View]:
        return {**self.outputs, **self.updates, **self.inputs}

    @property
    def work(self) -> int:
        return self.passes * super().work

    def evaluate(self, workspace: Workspace) -> None:
        self._interpreter([workspace[view.reshape(view.size)] for view in self.views.values()])

    @cached_property
    def _interpreter(self) -> Callable[[Sequence[Array]], None]:
        memories = [Memory(name, view.dtype, name not in self.inputs) for name, view in self.views.items()]
        b = Builder()
        self.body(b, **{memory.name: Pointer.at(memory) for memory in memories})
        return interpreter(Function(self.name, memories, b.body))
