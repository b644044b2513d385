"""Says what follows from the ops that differ on a dump's own inputs, when no known mistake gives the dump."""

from collections.abc import Iterator
from functools import cached_property

from midge.data.notes import some_of
from midge.steps import Storage, walk
from midge.tools.diff.dump import Dump, is_plain_constant
from midge.tools.diff.explanation import Explanation, Mismatch, mismatch
from midge.tools.diff.probe import Probe, Values

_MOST_NAMED = 5


class Suspects:
    def __init__(self, probe: Probe, dump: Dump, run: int, own: dict[int, Mismatch]) -> None:
        """`own` has, for each dumped result of that run, how it differs on the dump's own inputs."""
        self._probe, self._dump, self._run, self._own = probe, dump, run, own
        self._dumped = dump.runs[run]
        self._suspects = {index: found for index, found in own.items() if found.differing}

    def overwritten(self, desktop: Values) -> set[int]:
        """The dumped tensors that cannot be what the device computed with.

        A result that is right, but that does not follow from the dumped tensors before it, shows that.
        """

        def differs(index: int) -> bool:
            return index in self._dumped and bool(mismatch(self._dumped[index], desktop[index]).differing)

        # Two roundings of a step may cancel, which shows nothing.
        waiting = [i for i, found in self._suspects.items() if not differs(i) and found.largest != 1]
        earlier: set[int] = set()
        while waiting:
            if (writer := self._probe.writers.get(waiting.pop())) is not None:
                sources = {tensor.index for tensor in self._probe.sources(self._probe.main.ops[writer])}
                waiting += sources - earlier
                earlier |= sources
        return set(filter(differs, earlier))

    def explanation(self) -> Explanation:
        probe, suspects = self._probe, self._suspects
        if not suspects:
            text = "Each op agrees with the desktop to within rounding, but the floats' differences add up."
            return Explanation("rounding", False, text)
        spans = [self._ops_behind(index) for index in suspects]
        ops = set[int]().union(*spans)
        names = some_of(list(dict.fromkeys(map(self._named, spans))), _MOST_NAMED)
        if any(len(span) > 1 for span in spans):
            text = f"No known mistake gives these values. They go wrong in {names}: dump the tensors between."
            return Explanation("unknown", False, text)
        if self._run == 0 and ops <= self._stateful_ops:
            return Explanation("state", False, self._about_state(ops, names))
        if all(
            found.largest == 1 and not probe.activations[i].dtype.is_float for i, found in suspects.items()
        ):
            text = (
                f"On the dump's own inputs these differ by one step at most: {names}. "
                "Kernels that round otherwise than TFLM's reference ones, such as XNNPACK's, do that."
            )
            return Explanation("rounding", False, text)
        if len(suspects) == 1:
            ((index, found),) = suspects.items()
            doubt = ", or has other constants" if self._has_unseen_constants(ops) else ""
            text = (
                f"One kernel is wrong{doubt}: on the dump's own inputs, {names} differs in "
                f"{found.described(probe.activations[index])}, and every other dumped result agrees."
            )
        else:
            text = f"On the dump's own inputs these differ: {names}."
        return Explanation("kernel", False, " ".join([text, *self._next_steps(ops)]))

    def _about_state(self, ops: set[int], names: str) -> str:
        if all(self._probe.main.ops[op].kind == "READ_VARIABLE" for op in ops):
            return (
                f"The state was probably not reset: in the first run {names} reads other values than the "
                "model starts with. Reset it before the first run."
            )
        return (
            f"Only what keeps state differs: {names}. Either the state was not reset, or the kernel is "
            "wrong. To tell which, reset it before the first run, and dump again."
        )

    def _next_steps(self, ops: set[int]) -> Iterator[str]:
        program = self._probe.program
        for finding in program.findings:
            origin = finding.origin
            is_ours = (
                origin and program.graph.subgraphs[origin.subgraph] is program.main and origin.index in ops
            )
            if is_ours and finding.verdict == "wrong":
                yield f"`midge check` knows of a fault of TFLM at {origin}."
        if self._has_unseen_constants(ops):
            yield "Dump the constants too, to rule out another version of the model."
        if len(self._suspects) > 1 and 2 * len(self._suspects) > len(self._own):
            yield "As most ops differ, check that every tensor was preserved until it was dumped."

    def _has_unseen_constants(self, ops: set[int]) -> bool:
        inputs = (tensor for op in ops for tensor in self._probe.main.ops[op].inputs if tensor)
        return any(is_plain_constant(t) and t.index not in self._dump.constants for t in inputs)

    def _ops_behind(self, index: int) -> set[int]:
        """The ops between a tensor and the nearest dumped ones before it."""
        probe, ops, waiting = self._probe, set(), [index]
        while waiting:
            if (writer := probe.writers.get(waiting.pop())) is not None and writer not in ops:
                ops.add(writer)
                sources = probe.sources(probe.main.ops[writer])
                waiting += [tensor.index for tensor in sources if tensor.index not in self._dumped]
        return ops

    def _named(self, ops: set[int]) -> str:
        first, last = min(ops), max(ops)
        return (
            f"op {first} ({self._probe.main.ops[first].kind})" if first == last else f"ops {first} to {last}"
        )

    @cached_property
    def _stateful_ops(self) -> set[int]:
        program = self._probe.program
        readers = {
            outer.origin
            for outer in program.body
            if any(view.buffer.storage is Storage.STATE for step in walk([outer]) for view in step.reads)
        }
        return {
            origin.index for origin in program.layers if origin in readers or origin.kind == "READ_VARIABLE"
        }
