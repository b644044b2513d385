"""Evaluates, at load, the ops whose inputs are all constant."""

from midge.errors import RunError
from midge.graph import Graph
from midge.steps import (
    Block,
    Buffer,
    Computation,
    Conv,
    Fail,
    Pool,
    Routine,
    Step,
    Storage,
    Switch,
    View,
    Workspace,
    run,
    walk,
)

_SMALL = 256  # bytes or elements. Any arithmetic on shapes is smaller, so it always folds.


class Folder:
    """Neither flash nor the time to load may grow much faster than the file.

    So a result must be no larger than what it is made from, and the work comes out of one allowance.
    """

    def __init__(self, graph: Graph) -> None:
        tensors = (tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors)
        self._allowance = 2**16 + 4 * sum(tensor.size for tensor in tensors if tensor.data is not None)

    def fold(self, block: Block, outputs: list[View]) -> Block:
        """What is left of an op's steps. If that is nothing, its outputs have become constants."""
        steps = list(walk(block))
        written = {view.buffer for step in steps for view in step.writes}
        read = {view.buffer for step in steps for view in step.reads} - written
        results = written & {view.buffer for view in outputs}
        if not (
            results
            and all(map(_is_pure, steps))
            and all(buffer.storage is Storage.CONSTANT for buffer in read)
            and _bytes(results) <= max(_bytes(read), _SMALL)
            and self._afford(sum(map(_work, steps)))
        ):
            return block
        workspace = Workspace()
        try:
            run(block, workspace)
        except RunError:  # an error only if the op is ever reached
            return block
        for buffer in results:
            buffer.data, buffer.storage = workspace[View.whole(buffer)], Storage.CONSTANT
        return []

    def _afford(self, work: int) -> bool:
        if work > max(self._allowance, _SMALL):
            return False
        self._allowance -= work
        return True


def _is_pure(step: Step) -> bool:
    return (
        isinstance(step, Computation | Switch | Fail)
        and (step.folds if isinstance(step, Routine) else True)
        and all(view.buffer.storage is Storage.ARENA for view in step.writes)
    )


def _work(step: Step) -> int:
    """A bound on the elements that evaluating a step works out."""
    largest = max((view.size for view in (*step.reads, *step.writes)), default=0)
    return largest**2 if isinstance(step, Conv | Pool | Routine) else largest


def _bytes(buffers: set[Buffer]) -> int:
    return sum(buffer.nbytes for buffer in buffers)
