"""Steps that one kernel takes together."""

from collections.abc import Sequence
from dataclasses import dataclass

from midge.steps.base import Producer, Step, Workspace, run
from midge.steps.buffers import View


@dataclass(eq=False)
class Fused(Producer):
    """Only the next step of the chain reads what one writes, so that tensor need never exist whole."""

    chain: Sequence[Producer]

    @property
    def parts(self) -> Sequence[Step]:
        return self.chain

    @property
    def reads(self) -> Sequence[View]:
        inner = {step.output.buffer for step in self.chain[:-1]}
        return [view for step in self.chain for view in step.reads if view.buffer not in inner]

    @property
    def work(self) -> int:
        return sum(step.work for step in self.chain)

    def evaluate(self, workspace: Workspace) -> None:
        run(list(self.chain), workspace)
