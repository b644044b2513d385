"""Steps that decide which other steps run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from midge.errors import RunError
from midge.steps.base import Block, Step, Workspace, run
from midge.steps.buffers import View


@dataclass(eq=False)
class While(Step):
    test: Block
    condition: View  # one bool, read after each run of `test`
    body: Block

    @property
    def reads(self) -> Sequence[View]:
        return (self.condition,)

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.test, self.body)

    def with_blocks(self, blocks: Sequence[Block]) -> Step:
        return replace(self, test=blocks[0], body=blocks[1])

    def evaluate(self, workspace: Workspace) -> None:
        run(self.test, workspace)
        while workspace[self.condition].item():
            run(self.body, workspace)
            workspace.between_turns()
            run(self.test, workspace)


@dataclass(eq=False)
class Switch(Step):
    selector: View  # one integer
    cases: dict[int, Block]
    default: Block

    @property
    def reads(self) -> Sequence[View]:
        return (self.selector,)

    @property
    def blocks(self) -> Sequence[Block]:
        return (*self.cases.values(), self.default)

    def with_blocks(self, blocks: Sequence[Block]) -> Step:
        return replace(self, cases=dict(zip(self.cases, blocks, strict=False)), default=blocks[-1])

    def evaluate(self, workspace: Workspace) -> None:
        run(self.cases.get(workspace[self.selector].item(), self.default), workspace)


@dataclass(eq=False)
class Fail(Step):
    """Ends the inference: an exception in Python, a status in C."""

    cause: str

    @property
    def reads(self) -> Sequence[View]:
        return ()

    @property
    def message(self) -> str:
        return f"{self.origin} {self.cause}"

    def evaluate(self, workspace: Workspace) -> None:
        raise RunError(self.message)
