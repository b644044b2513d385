"""The bytes of a blob, and the checksums by which firmware and midge know the code that it is for."""

from __future__ import annotations

import hashlib
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from midge.compiler import Compiled
from midge.compiler.blob import ALIGNMENT, HEADER_BYTES
from midge.emit import c
from midge.emit.c.kernels import settings_of, shape_of
from midge.graph import Op, Tensor
from midge.steps import Origin

MAGIC, FORMAT = b"MDGB", 1
_CHECKED_HEADER = struct.Struct("<II8sI4x")  # size, format, architecture, version


@dataclass(frozen=True)
class BlobFile:
    architecture: bytes
    body: bytes  # all that follows the header
    version: int = 0
    alignment: ClassVar[int] = ALIGNMENT
    header_bytes: ClassVar[int] = HEADER_BYTES

    @classmethod
    def of(cls, compiled: Compiled, unit: c.Unit) -> BlobFile | None:
        if compiled.blob is None:
            return None
        main = compiled.program.main
        ports = b"".join(struct.pack("<fi", *quantization_of(each)) for each in main.inputs + main.outputs)
        return cls(_architecture(compiled, unit), ports + compiled.blob.constants)

    @property
    def data(self) -> bytes:
        size = HEADER_BYTES + len(self.body)
        checked = _CHECKED_HEADER.pack(size, FORMAT, self.architecture, self.version) + self.body
        return MAGIC + struct.pack("<I", zlib.crc32(checked)) + checked

    @property
    def words(self) -> list[int]:
        """Of the header."""
        return list(struct.unpack_from(f"<{HEADER_BYTES // 4}I", self.data))

    @property
    def double_words(self) -> list[int]:
        return list(np.frombuffer(self.data, "<u8").tolist())

    @property
    def crc_remainders(self) -> list[int]:
        """What each value of four bits adds to a CRC-32 as it is shifted out."""
        return [zlib.crc32(bytes([nibble << 4]), 0xFFFFFFFF) ^ 0xFFFFFFFF for nibble in range(16)]


class Fingerprint(NamedTuple):
    """Of one op. It serves only to name the op at which two architectures part."""

    op: str
    shapes: str
    code: str


def fingerprints(compiled: Compiled) -> list[Fingerprint]:
    kernels: defaultdict[Origin | None, list[object]] = defaultdict(list)
    for step, choice in compiled.choices.items():
        kernel, function = choice.kernel, choice.kernel.function
        tables = [
            memory.data.size if memory in kernel.in_blob else memory.data.tobytes()
            for memory in function.parameters
            if memory.data is not None
        ]
        sizes = [node.value for node in settings_of(function)]
        kernels[step.origin].append((shape_of(function, compiled.target), sizes, tables))
    subgraphs = compiled.program.graph.subgraphs
    return [
        Fingerprint(
            str(origin),
            _digest(_shapes(subgraphs[origin.subgraph].ops[origin.index]), 4).hex(),
            _digest(kernels[origin], 4).hex(),
        )
        for origin in compiled.program.origins
    ]


def _architecture(compiled: Compiled, unit: c.Unit) -> bytes:
    """A checksum of all the code, so that a blob fits exactly the firmware that its model would export to."""
    program, layout = compiled.program, compiled.layout
    code = [*unit.kernel_definitions(), *unit.helpers.definitions.values(), *unit.record_definitions()]
    for entry in (compiled.reset, compiled.invoke):
        code += unit.body(entry, lambda layer, lines: lines, lambda layer: ["pause"])
    tensors = program.main.inputs + program.main.outputs
    return _digest(
        [
            compiled.target.name,
            *(text.replace(unit.helpers.prefix, "") for text in code),
            *(np.asarray(memory.data).tobytes() for memory in unit.constants),
            *((region.name, region.size) for region in layout.regions),
            *((layout.offsets[view.buffer], view.offset) for view in program.inputs + program.outputs),
            *((tensor.dtype.name, tensor.shape, any(quantization_of(tensor))) for tensor in tensors),
            *(quantization_of(tensor) for tensor in tensors if compiled.options.has_fixed_scales),
        ],
        8,
    )


def _shapes(op: Op) -> list[object]:
    tensors = [tensor and (tensor.dtype.name, tensor.shape) for tensor in (*op.inputs, *op.outputs)]
    options = {key: value for key, value in op.options.items() if value and key != "shared_name"}
    return [op.kind, *tensors, *sorted(options.items())]


def quantization_of(tensor: Tensor) -> tuple[float, int]:
    """The scale and the zero point, or zeros if it has none or has them for each channel."""
    quantization = tensor.quantization
    if quantization is None or quantization.per_channel or tensor.dtype.is_float:
        return 0.0, 0
    return quantization.scales[0], quantization.zero_points[0]


def _digest(parts: Iterable[object], size: int) -> bytes:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).digest()[:size]
