"""What running layers in bands of rows saved and cost."""

from dataclasses import dataclass

from midge.compiler import Compiled, Layout
from midge.steps import Computation, Map, identity, walk


@dataclass(frozen=True)
class Bands:
    ops: tuple[int, ...]  # the indices of those that run in bands
    saved_bytes: int  # of the arena
    extra_calls: int  # of kernels, in each inference
    copied_bytes: int  # in each inference, for the rows that the next band reads again

    def __str__(self) -> str:
        return (
            f"Ops {', '.join(map(str, self.ops))} run in bands of rows, which saves {self.saved_bytes:,} "
            f"bytes of RAM. An inference makes {self.extra_calls:,} more calls and copies "
            f"{self.copied_bytes:,} more bytes."
        )


def bands_of(compiled: Compiled) -> Bands | None:
    if not compiled.cascades:
        return None
    (calls, copied), (plain_calls, plain_copied) = map(_work, (compiled.layout, compiled.unbanded))
    ops = {step.origin.index for cascade in compiled.cascades for step in cascade.steps if step.origin}
    saved = compiled.unbanded.arena_bytes - compiled.layout.arena_bytes
    return Bands(tuple(sorted(ops)), saved, calls - plain_calls, copied - plain_copied)


def _work(layout: Layout) -> tuple[int, int]:
    steps = [
        s for s in walk(layout.program.body) if isinstance(s, Computation) and s not in layout.saved_copies
    ]
    copies = [step.output for step in steps if isinstance(step, Map) and step.formula is identity]
    return len(steps), sum(view.size * view.dtype.size for view in copies)
