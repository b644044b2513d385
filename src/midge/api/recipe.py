"""From a file and some options to an engine."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from midge import limits
from midge.api.description import Description
from midge.api.info import Finding
from midge.compiler import CompileOptions, Keep, compile_program
from midge.custom import CustomOp
from midge.engines import Binary, Engine, NativeCode, NativeEngine, ReferenceEngine
from midge.engines.cache import cached
from midge.errors import InputError, ModelError
from midge.fixedpoint.scales import Arithmetic
from midge.formats.recognition import is_onnx
from midge.formats.tflite import read_bytes, read_content, write_bytes
from midge.graph import Graph
from midge.isa import Target
from midge.lower import prepare
from midge.ops.common.node import Prepare
from midge.rewrite import Repaired, repair
from midge.steps import Program
from midge.targets import host_target

if TYPE_CHECKING:
    from midge.formats.onnx import Reading

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
Shapes: TypeAlias = Mapping[str, Sequence[int]]

_MOST_THREADS = 256


class LoadKeywords(TypedDict, total=False):
    """The fields of LoadOptions, as every function that takes a model takes them."""

    arithmetic: str
    ops: Sequence[CustomOp]
    signature: str | None
    input_shapes: Shapes | None


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """How a file becomes a program. docs/python.md describes each."""

    arithmetic: str = "tflm"
    ops: Sequence[CustomOp] = ()
    signature: str | None = None
    input_shapes: Shapes | None = None

    def __post_init__(self) -> None:
        """Copies the caller's lists, which may change later."""
        object.__setattr__(self, "ops", tuple(self.ops))
        try:
            shapes = {name: tuple(shape) for name, shape in (self.input_shapes or {}).items()}
        except (AttributeError, TypeError):
            given = f"{self.input_shapes!r:.80}"
            raise InputError(f"input_shapes looks like {{'audio': [1, 49, 10]}}, not {given}.") from None
        object.__setattr__(self, "input_shapes", shapes or None)
        for op in self.ops:
            if not isinstance(op, CustomOp):
                raise InputError(
                    f"each of `ops` must be decorated with midge.custom.op, which {op!r} is not."
                )

    def read_onnx(self, model: ModelSource, keep_layout: bool = False) -> Reading:
        from midge.formats.onnx import read_onnx  # an extra, and slow to import

        source = model if isinstance(model, str | os.PathLike) else bytes(model)
        return read_onnx(source, input_shapes=self.input_shapes, keep_layout=keep_layout)

    def repair(self, graph: Graph) -> Repaired:
        return repair(graph, Arithmetic.named(self.arithmetic), self._custom, self.signature)

    @property
    def _custom(self) -> dict[str, Prepare]:
        return {op.kind: op.prepare for op in self.ops}


@dataclass(frozen=True)
class Recipe(LoadOptions):
    """All that it takes to load a model again, in any process.

    A pickled model holds these, so a field is never renamed, and a new one has a default.
    """

    content: bytes = field(repr=False)
    source: str = "model"
    engine: str = "native"
    isa: str | None = None
    preserve_tensors: bool = False
    threads: int = 1

    @classmethod
    def of(cls, model: ModelSource, options: LoadOptions | None = None, **running: Any) -> Recipe:
        """An ONNX model is converted here, so a pickle and the compile cache hold it whole, as a .tflite."""
        if is_onnx(model):
            recipe = cls(b"", **vars(options) if options else {}, **running)
            graph = recipe.repair(recipe.read_onnx(model).graph).graph
            return replace(recipe, content=write_bytes(graph), source=graph.source, input_shapes=None)
        if isinstance(model, bytes | bytearray | memoryview):
            content, source = bytes(model), "model"
        elif isinstance(model, str | os.PathLike):
            content, source = read_content(model), str(model)
        else:
            raise InputError(f"a model is a path or the bytes of a .tflite file, not {type(model).__name__}.")
        return cls(content, source, **vars(options) if options else {}, **running)

    def graph(self) -> Graph:
        return read_bytes(self.content, self.source)

    def program(self) -> Program:
        graph, main = self.resized()
        return prepare(graph, Arithmetic.named(self.arithmetic), self._custom, main)

    def repaired(self) -> Repaired:
        return self.repair(self.resized()[0])

    def with_repairs(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """The repairs are tried, so that a finding names `midge convert` only where that is a remedy."""
        findings, cured = tuple(findings), {}
        with suppress(ModelError):  # a model that cannot be converted can still be run
            for found, cure in self.repaired().cures.items() if findings else ():
                remedy = f"Run `midge convert`, which {cure.action}. Or else: {found.remedy}"
                cured[Finding._of(found)] = replace(Finding._of(found), remedy=remedy, repair=cure.name)
        return tuple(cured.get(finding, finding) for finding in findings)

    def resized(self) -> tuple[Graph, int]:
        graph = self.graph()
        main = graph.subgraph_of(self.signature)
        graph.resize_inputs(main, self.input_shapes or {})
        return graph, main

    def build(self) -> tuple[Description, Engine]:
        if self.engine not in ("native", "reference"):
            raise InputError(f"there is no engine {self.engine!r}. Use 'native' or 'reference'.")
        if not (isinstance(self.threads, Integral) and 1 <= self.threads <= _MOST_THREADS):
            raise InputError(f"threads must be from 1 to {_MOST_THREADS}, not {self.threads!r:.40}.")
        target = replace(host_target(self.isa), threads=int(self.threads))
        if self.engine == "reference":
            program = self.program()
            return Description.of(program), ReferenceEngine(program)
        description, binary = self._compiled(target, 1)
        alone = replace(target, threads=1)  # a batch has a better use for threads
        code = NativeCode(binary, lambda samples: self._compiled(alone, samples)[1])
        return description, NativeEngine(code, self.source)

    def _compiled(self, target: Target, samples: int) -> tuple[Description, Binary]:
        def make() -> tuple[Description, Binary]:
            program = self.program()
            options = CompileOptions(Keep.TENSORS if self.preserve_tensors else Keep.INPUTS, samples=samples)
            compiled = compile_program(program, target, options)
            return Description.of(program, compiled if samples == 1 else None), Binary.of(compiled)

        key = (replace(self, source="", isa=None), target.features, samples, limits.current())
        return make() if self.ops else cached(self.content, key, make)  # a function has no key
