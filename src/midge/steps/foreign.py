"""Steps whose code is the user's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from midge.dtypes import Array
from midge.errors import RunError
from midge.steps.base import Block, Step, Workspace, run
from midge.steps.buffers import View


@dataclass(eq=False)
class Host(Step):
    """A Python function on the desktop, and a function of this name that the firmware defines in C."""

    name: str
    function: Callable[[Sequence[Array], Sequence[Array]], None]  # from the inputs, fills the outputs
    inputs: Sequence[View]
    outputs: Sequence[View]

    @property
    def reads(self) -> Sequence[View]:
        return self.inputs

    @property
    def writes(self) -> Sequence[View]:
        return self.outputs

    @property
    def message(self) -> str:
        return f"{self.origin} failed"

    def evaluate(self, workspace: Workspace) -> None:
        try:
            self.function(*([workspace[view] for view in views] for views in (self.inputs, self.outputs)))
        except Exception as error:
            raise RunError(f"{self.message}: {error!r}") from error


@dataclass(eq=False)
class Vendor(Step):
    """C statements that stand in for some steps. They know each view by its key."""

    code: str
    headers: Sequence[str]
    guard: str | None  # a preprocessor condition. Where it is false, the steps are compiled instead.
    replaces: Block
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]  # its working memory too
    is_cpp: bool = False

    @property
    def reads(self) -> Sequence[View]:
        return list(self.inputs.values())

    @property
    def writes(self) -> Sequence[View]:
        return list(self.outputs.values())

    @property
    def blocks(self) -> Sequence[Block]:
        return [self.replaces] if self.guard else []

    def with_blocks(self, blocks: Sequence[Block]) -> Step:
        return replace(self, replaces=blocks[0]) if blocks else self

    def evaluate(self, workspace: Workspace) -> None:
        run(self.replaces, workspace)
