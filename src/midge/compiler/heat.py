"""Ranks buffers by how often each of their bytes is read or written."""

from collections import Counter
from collections.abc import Mapping

from midge.compiler.lifetimes import Lifetimes
from midge.kernels import Choice
from midge.steps import Block, Buffer, Conv, Pool, Step, View, While

_TURNS = 16  # that a loop is taken to make


def hottest_first(body: Block, choices: Mapping[Step, Choice], lifetimes: Lifetimes) -> list[Buffer]:
    counts: Counter[Buffer] = Counter()

    def count(block: Block, turns: int) -> None:
        for step in block:
            if step in lifetimes.moments:
                for view, accesses in _accesses(step, choices.get(step)):
                    counts[lifetimes.aliases.home(view)[0]] += turns * accesses
            for nested in step.blocks:
                count(nested, turns * (_TURNS if isinstance(step, While) else 1))

    count(body, 1)
    return sorted(lifetimes.spans, key=lambda buffer: -counts[buffer] / max(buffer.size, 1))


def _accesses(step: Step, choice: Choice | None) -> list[tuple[View, int]]:
    """A kernel with scratch copies its inputs there, and then takes each of its terms from the copy."""
    operands = [*step.reads, *step.writes]
    scratch = [view for view in choice.kernel.views.values() if view not in operands] if choice else []
    counts = [(view, view.size) for view in operands] + [(view, step.work) for view in scratch]
    if isinstance(step, Conv | Pool):
        copies = isinstance(step, Conv) and scratch and not step.is_depthwise
        counts.append((step.input, step.work // max(step.output.shape[3], 1) if copies else step.work))
    return counts
