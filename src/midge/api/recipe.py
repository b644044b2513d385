"""From a file and some options to an engine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from midge import limits
from midge.api.description import Description
from midge.compiler import CompileOptions, Keep, compile_program
from midge.custom import CustomOp
from midge.engines import Binary, Engine, NativeCode, NativeEngine, ReferenceEngine
from midge.engines.cache import cached
from midge.errors import InputError
from midge.fixedpoint.arithmetic import Arithmetic
from midge.graph import Graph
from midge.isa import Target
from midge.ops import prepare
from midge.steps import Program
from midge.targets import host_target
from midge.tflite import read_bytes, read_content

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


@dataclass(frozen=True)
class Recipe:
    """All that it takes to load a model again, in any process. The options are those of `load`."""

    content: bytes = field(repr=False)
    source: str = "model"
    engine: str = "native"
    isa: str | None = None
    arithmetic: str = "tflm"
    ops: Sequence[CustomOp] = ()
    signature: str | None = None
    input_shapes: Mapping[str, Sequence[int]] | None = None
    preserve_tensors: bool = False

    def graph(self) -> Graph:
        return read_bytes(self.content, self.source)

    def program(self) -> Program:
        for op in self.ops:
            if not isinstance(op, CustomOp):
                raise InputError(
                    f"each of `ops` must be decorated with midge.custom.op, which {op!r} is not."
                )
        graph = self.graph()
        main = graph.subgraph_of(self.signature)
        graph.resize_inputs(main, self.input_shapes or {})
        custom = {op.kind: op.prepare for op in self.ops}
        arithmetic = Arithmetic.named(self.arithmetic)
        return prepare(graph, arithmetic, custom, main)

    def build(self) -> tuple[Description, Engine]:
        if self.engine not in ("native", "reference"):
            raise InputError(f"there is no engine {self.engine!r}. Use 'native' or 'reference'.")
        target = host_target(self.isa)
        if self.engine == "reference":
            program = self.program()
            return Description.of(program), ReferenceEngine(program)
        make, options = partial(self._compile, target), self._options()
        description, binary = (
            cached(self.content, (options, target.features, limits.current()), make) if options else make()
        )
        return description, NativeEngine(NativeCode(binary), self.source)

    def _compile(self, target: Target) -> tuple[Description, Binary]:
        program = self.program()
        compiled = compile_program(
            program, target, CompileOptions(Keep.TENSORS if self.preserve_tensors else Keep.INPUTS)
        )
        return Description.of(program, compiled), Binary.of(compiled)

    def _options(self) -> str | None:
        """As text that tells them from all others. None if there is none, as for a user's function."""
        shapes = self.input_shapes or {}
        is_plain = isinstance(shapes, dict) and all(
            isinstance(each, tuple | list) for each in shapes.values()
        )
        return repr(replace(self, source="", isa=None, ops=())) if is_plain and not self.ops else None


def content_of(model: ModelSource) -> tuple[bytes, str]:
    """The file's bytes, and what messages call it."""
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model), "model"
    if isinstance(model, str | os.PathLike):
        return read_content(model), str(model)
    raise InputError(f"a model is a path or the bytes of a .tflite file, not {type(model).__name__}.")
