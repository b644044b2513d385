"""A model that is ready to run."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias, Unpack

import numpy as np
import numpy.typing as npt

from midge.api.feeding import Feeder
from midge.api.info import Finding, KernelInfo
from midge.api.recipe import LoadKeywords, LoadOptions, ModelSource, Recipe
from midge.api.signatures import Loaded, Signatures
from midge.dtypes import INT4, Array
from midge.engines.engine import located
from midge.engines.jit import core_count
from midge.errors import InputError, RunError
from midge.formats.tflite.metadata import read_labels
from midge.graph import Graph
from midge.steps import Program

__all__ = ["Model", "ModelSource", "load", "load_program", "read_graph"]

_Saved: TypeAlias = tuple[dict[str, Array], float | None]  # a signature's state and timeout


def load(
    model: ModelSource,
    *,
    engine: str = "native",
    isa: str | None = None,
    preserve_tensors: bool = False,
    threads: int = 1,
    **loading: Unpack[LoadKeywords],
) -> Model:
    """Read a .tflite or ONNX file, from its path or its bytes, and compile it.

    `engine` is "native" or "reference". `isa` forces one of `supported_isas()` on the native engine.
    With `preserve_tensors` no memory is reused, so that `Model.tensor` can read every tensor.
    Up to `threads` threads share the large layers of each inference.
    """
    running = {"engine": engine, "isa": isa, "preserve_tensors": preserve_tensors, "threads": threads}
    return Model(Loaded.of(Recipe.of(model, LoadOptions(**loading), **running)))


def load_program(model: ModelSource, **loading: Unpack[LoadKeywords]) -> Program:
    """The model's steps, not compiled."""
    return Recipe.of(model, LoadOptions(**loading)).program()


def read_graph(model: ModelSource) -> Graph:
    return Recipe.of(model).graph()


class Model:
    """Made by `load`. It owns one arena, so threads that share it take turns."""

    def __init__(self, loaded: Loaded, signatures: Signatures | None = None) -> None:
        recipe, description, engine = loaded.recipe, loaded.description, loaded.engine
        self._loaded, self._signatures = loaded, signatures or Signatures(loaded)
        self._recipe, self._description, self._engine = recipe, description, engine
        self._source = recipe.source
        self.inputs, self.outputs = description.inputs, description.outputs
        self._feeder = Feeder(self._source, self.inputs)
        # What `run` needs, looked up once. An int4 input's values must be checked, so no type matches it.
        self._slots = [
            (array, array.shape, None if info._type is INT4 else array.dtype)
            for array, info in zip(engine.inputs, self.inputs, strict=True)
        ]
        self._only_output = engine.outputs[0] if len(engine.outputs) == 1 else None
        self._watch = engine.watch

    def run(self, /, *inputs: npt.ArrayLike, **named: npt.ArrayLike) -> Any:
        """One inference. Returns a new array, or a tuple of them unless there is exactly one output."""
        slots, signatures = self._slots, self._signatures
        if named or len(inputs) != len(slots):
            inputs = self._feeder.in_order(inputs, named)
        with signatures.lock:
            if signatures.active is not self._loaded:
                signatures.activate(self._loaded)
            index = 0  # half the cost of enumerate, which shows on a small model
            for values in inputs:
                array, shape, dtype = slots[index]
                fits = type(values) is np.ndarray and values.dtype is dtype and values.shape == shape
                array[...] = values if fits else self._feeder.sample(index, values)
                index += 1  # noqa: SIM113
            self._watch.stopped = False
            self._engine.invoke()
            if self._only_output is not None:
                return self._only_output.copy()
            return tuple([output.copy() for output in self._engine.outputs])

    def run_batch(
        self,
        /,
        *inputs: npt.ArrayLike,
        threads: int | None = None,
        stream: bool | None = None,
        **named: npt.ArrayLike,
    ) -> Any:
        """`run` on each sample along the first axis, with the results stacked likewise.

        That axis may stand in for the model's own batch axis of 1. It then does so in the outputs too.
        It uses up to `threads` threads, by default one a core. A model with state runs on one, and needs
        `stream`: True carries the state from each sample to the next, and False starts each as after `reset`.
        """
        threads = self._most_threads(threads)
        if not isinstance(stream, bool | np.bool_ | None):
            raise InputError(f"stream must be True or False, not {stream!r:.40}.")
        if stream is None and self._engine.state:
            raise InputError(
                f"{self._source}: the model has state, so a sample's result may depend on those before it. "
                "Give stream=False if the samples are independent, or stream=True if they are one stream."
            )
        batches, merged = self._feeder.batches(self._feeder.in_order(inputs, named))
        count = len(batches[0])
        results = [np.empty((count, *info.shape), info.dtype) for info in self.outputs]
        with self._turn():
            self._watch.stopped = False
            if self._engine.state and not stream:
                self._run_independently(batches, results)
            else:
                self._engine.run_batch(batches, results, count, threads)
        results = [result[:, 0] if merged and result.shape[1:2] == (1,) else result for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def stop(self) -> None:
        """From another thread: make the call that is running raise StoppedError."""
        self._watch.stopped = True

    @property
    def timeout(self) -> float | None:
        """The seconds after which an inference raises StoppedError, between two ops or turns of a WHILE."""
        return self._watch.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
            raise InputError(f"a timeout is a number of seconds above 0, or None, not {seconds!r}.")
        self._watch.timeout = seconds

    @property
    def state(self) -> Mapping[str, Array]:
        """A copy of all that lasts from one inference to the next, by name. Assign to set some or all."""
        with self._turn():
            return _StateCopy(_copied(self._engine.state))

    @state.setter
    def state(self, state: Mapping[str, npt.ArrayLike]) -> None:
        with self._turn():
            own = self._engine.state
            for name, values in self._feeder.state(state, own).items():
                own[name][...] = values

    def reset(self) -> None:
        """Give the state its first values again, in every signature."""
        with self._turn():
            for member in self._signatures.members:
                member.engine.reset()

    @property
    def signatures(self) -> tuple[str, ...]:
        """The keys of the file's signatures."""
        return tuple(self._description.signatures)

    def signature(self, key: str, *, input_shapes: Mapping[str, Sequence[int]] | None = None) -> Model:
        """Another signature of the file, as a model that shares this one's variables and its lock."""
        subgraph = self._description.signatures.get(key)
        shapes = LoadOptions(input_shapes=input_shapes).input_shapes
        with self._turn():
            for member in (self._loaded, *self._signatures.members):
                if member.description.subgraph == subgraph and shapes in (None, member.recipe.input_shapes):
                    break
            else:
                member = Loaded.of(replace(self._recipe, signature=key, input_shapes=shapes))
                member.engine.watch.timeout = self.timeout
                self._signatures.add(member)
        return Model(member, self._signatures)

    def copy(self) -> Model:
        """A model with the same code and state but memory of its own, as for another thread."""
        members, saved = self._snapshot()
        return _restored([member.twin() for member in members], saved)

    def tensor(self, index: int) -> Array:
        """A copy of a tensor of the main subgraph, as the last inference left it."""
        if not self._recipe.preserve_tensors:
            raise InputError(
                f"{self._source}: tensors share memory. Load with preserve_tensors=True to read them."
            )
        with self._turn():
            if (array := self._engine.tensor(index)) is not None:
                return array.copy()
        graph = self._recipe.graph()
        tensors = graph.subgraphs[self._description.subgraph].tensors
        if not 0 <= index < len(tensors):
            raise InputError(f"{self._source}: there is no tensor {index}, only {len(tensors)} tensors.")
        if tensors[index].data is None:
            raise InputError(f"{self._source}: {tensors[index]} never holds a value.")
        return np.array(tensors[index].data)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Each place where TFLM would refuse this model, abort, or be wrong."""
        return self._findings

    @cached_property
    def _findings(self) -> tuple[Finding, ...]:
        return self._recipe.with_repairs(self._description.findings)

    @property
    def isa(self) -> str | None:
        """The instruction set that the model was compiled for, or None on the reference engine."""
        return self._description.isa

    @property
    def kernels(self) -> list[KernelInfo]:
        """For each op, the kernels that it got and why better ones declined."""
        return list(self._description.kernels)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, infos)) for infos in (self.inputs, self.outputs))
        return f"<midge.Model {self._source}: {inputs} -> {outputs}>"

    def __copy__(self) -> Model:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Model:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle has the file and the options, not machine code, so that any CPU can load it."""
        members, saved = self._snapshot()
        return _unpickled, ([member.recipe for member in members], saved)

    def _packed_labels(self) -> dict[int, tuple[str, ...]]:
        return read_labels(self._recipe.graph(), self._recipe.content, self._description.subgraph)

    def _run_independently(self, batches: Sequence[Array], results: Sequence[Array]) -> None:
        """Each sample from a reset. The model's own state is put back afterwards."""
        engine, saved = self._engine, _copied(self._engine.state)
        try:
            for sample in range(len(batches[0])):
                engine.reset()
                for array, batch in zip(engine.inputs, batches, strict=True):
                    array[...] = batch[sample]
                self._watch.check(time.monotonic())
                engine.invoke()
                for array, result in zip(engine.outputs, results, strict=True):
                    result[sample] = array
        except RunError as error:
            error.args = (str(error).removeprefix(f"{self._source}: "),)
            located(error, self._source, sample)
            raise
        finally:
            for name, array in engine.state.items():
                array[...] = saved[name]

    def _snapshot(self) -> tuple[list[Loaded], list[_Saved]]:
        """Every signature that is loaded, this one first."""
        with self._turn():
            members = sorted(self._signatures.members, key=lambda member: member is not self._loaded)
            return members, [(_copied(each.engine.state), each.engine.watch.timeout) for each in members]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._signatures.lock:
            self._signatures.activate(self._loaded)
            yield

    def _most_threads(self, threads: int | None) -> int:
        if threads is not None and not (isinstance(threads, int | np.integer) and threads >= 1):
            raise InputError(f"threads must be 1 or more, or None for one a core, not {threads!r:.40}.")
        if self._engine.state or self._recipe.preserve_tensors:
            return 1
        if threads is None:  # a user's Python function may not expect threads
            return 1 if self._description.calls_python else core_count()
        return int(threads)


class _StateCopy(dict[str, Array]):
    """Changing it would not change the model, so trying is an error."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        for array in arrays.values():
            array.flags.writeable = False

    def __setitem__(self, name: str, values: Array) -> None:
        raise TypeError(f"this is a copy of the state. Write model.state = {{{name!r}: values}}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _unpickled(recipes: Sequence[Recipe], saved: Sequence[_Saved]) -> Model:
    return _restored(list(map(Loaded.of, recipes)), saved)


def _restored(members: Sequence[Loaded], saved: Sequence[_Saved]) -> Model:
    signatures = Signatures(members[0])
    signatures.members += members[1:]
    for member, (state, timeout) in zip(members, saved, strict=True):
        model = Model(member)
        model.state, model.timeout = state, timeout
    return Model(members[0], signatures)


def _copied(state: Mapping[str, Array]) -> dict[str, Array]:
    return {name: array.copy() for name, array in state.items()}
