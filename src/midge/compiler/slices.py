"""Decides where an invoke pauses, so that the work from one pause to the next stays within a bound."""

from collections.abc import Collection

from midge.passes import cost
from midge.steps import Block, Step, Switch, While


class Pauses:
    """A loop also pauses before each of its turns, since their number is not known."""

    def __init__(self, body: Block, most: int, free: Collection[Step]) -> None:
        """`free` steps have no code."""
        self._most, self._free = most, free
        self.before: set[Step] = set()
        self._follow(body, 0)

    def _follow(self, block: Block, spent: int) -> int:
        """Returns the most that can have been spent since the last pause, when the block ends."""
        for step in block:
            if isinstance(step, While):
                spent = self._follow(step.test, 0)
                self._follow(step.body, spent)
            elif isinstance(step, Switch):
                spent = max(self._follow(branch, spent) for branch in step.blocks)
            elif step not in self._free:
                if spent + cost(step) > self._most:
                    self.before.add(step)
                    spent = 0
                spent += cost(step)
        return spent
