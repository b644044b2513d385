"""When each buffer is alive, and which may overlap."""

from collections.abc import Iterable, Mapping

from midge.kernels import Choice
from midge.kernels.common.overlap import safe_offsets
from midge.passes import Aliases
from midge.steps import Block, Buffer, Program, Step, Storage, View, While


class Lifetimes:
    """Time is counted in steps. A buffer that lives inside another counts as that one."""

    def __init__(
        self, program: Program, choices: Mapping[Step, Choice], aliases: Aliases, kept: list[View]
    ) -> None:
        self._choices, self.aliases = choices, aliases
        self._now = 0
        self._loops: list[tuple[int, int]] = []
        self.spans: dict[Buffer, tuple[int, int]] = {}
        self.moments: dict[Step, int] = {}
        self._use(program.inputs)
        self._visit(program.reset + program.body)
        self._use(kept)
        # A value that enters a loop is needed on every turn, and one that leaves may be from any turn.
        for start, end in self._loops:
            for buffer, (first, last) in self.spans.items():
                if first < start <= last <= end or start <= first <= end < last:
                    self.spans[buffer] = (min(first, start), max(last, end))

    def safe_offsets(self) -> dict[Buffer, dict[Buffer, int]]:
        """For a buffer that is born in the step in which another dies: how far before that it must start."""
        found: dict[Buffer, dict[Buffer, int]] = {}
        for step, moments in self._whole_steps().items():
            if not (
                offsets := self._choices[step].safe_offsets if step in self._choices else safe_offsets(step)
            ):
                continue
            output, output_offset = self.aliases.home(step.writes[0])
            homes = [(view, *self.aliases.home(view)) for view in step.reads]
            for source in dict.fromkeys(home for _, home, _ in homes):
                views = [(view, offset) for view, home, offset in homes if home is source]
                hands_over = (
                    source in self.spans
                    and source is not output
                    and self.spans[source][1] in moments
                    and self.spans[output][0] in moments
                )
                if (
                    hands_over
                    and {source.storage, output.storage} == {Storage.ARENA}
                    and all(view in offsets for view, _ in views)
                ):
                    found.setdefault(output, {})[source] = max(
                        offsets[view] + output_offset - offset for view, offset in views
                    )
        return found

    def _whole_steps(self) -> dict[Step, set[int]]:
        """When each step runs. One that was cut runs at the moments of all its pieces."""
        wholes: dict[Step, set[int]] = {}
        for step, now in self.moments.items():
            if step in self._choices:
                wholes.setdefault(step.whole or step, set()).add(now)
        return wholes

    def _use(self, views: Iterable[View]) -> None:
        self._now += 1
        for view in views:
            buffer, _ = self.aliases.home(view)
            self.spans[buffer] = (self.spans.get(buffer, (self._now,))[0], self._now)

    def _visit(self, block: Block) -> None:
        for step in block:
            if isinstance(step, While):
                self._use([])
                start = self._now
                self._visit(step.test)
                self._use([step.condition])
                self._visit(step.body)
                self._use([])
                self._loops.append((start, self._now))
            elif step not in self.aliases.saved_copies:
                self._use(
                    self._choices[step].kernel.views.values()
                    if step in self._choices
                    else [*step.reads, *step.writes]
                )
                self.moments[step] = self._now
                for nested in step.blocks:
                    self._visit(nested)
