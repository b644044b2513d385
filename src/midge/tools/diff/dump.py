"""Reads tensors that were dumped from a device or another runtime. docs/diff.md has the formats."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from midge.dtypes import BOOL, Array
from midge.errors import InputError
from midge.graph import Tensor
from midge.tools.diff.probe import Probe

DumpSource: TypeAlias = str | os.PathLike[str] | Mapping[int | str, npt.ArrayLike]

_LINE = re.compile(rb"midge +((?:tensor|input|output) +[0-9]{1,9}):? +([0-9a-f ]*)", re.IGNORECASE)
_KEY = re.compile(r"(?:(tensor|input|output)[ _]*)?([0-9]{1,9})", re.IGNORECASE)
_OTHER_MODEL = "Is the dump from this model?"


@dataclass
class Dump:
    runs: list[dict[int, Array]] = field(default_factory=list)  # the activations, by their index
    constants: dict[int, Array] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_dump(source: DumpSource, probe: Probe) -> Dump:
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InputError(f"a dump is a path or a dictionary of arrays, not {type(source).__name__}.")
    name = "the dump" if isinstance(source, Mapping) else os.fspath(source)
    reader = _Reader(probe)
    try:
        if isinstance(source, Mapping):
            reader.read_arrays(source)
        elif Path(source).suffix.lower() == ".npz":
            reader.read_archive(Path(source))
        else:
            reader.read_log(Path(source))
        return reader.finished()
    except OSError as error:
        raise InputError(f"{name}: cannot read the dump: {error.strerror}. Check the path.") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


class _Reader:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._main, self._dump = probe, probe.main, Dump()
        self._series: dict[tuple[str, Tensor], list[Array]] = {}  # a value for each run

    def read_archive(self, path: Path) -> None:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays: dict[int | str, npt.ArrayLike] = dict(archive.items())
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"it is not a whole .npz of numbers ({error}). Save it with np.savez.") from None
        self.read_arrays(arrays)

    def read_arrays(self, arrays: Mapping[int | str, npt.ArrayLike]) -> None:
        strangers = []
        for key, stored in arrays.items():
            role, tensor = self._find(str(key))
            if tensor is None:  # LiteRT lists temporaries of its own
                strangers.append(key)
            elif self._is_comparable(tensor):
                values = np.asarray(stored)
                if (
                    values.dtype.name != tensor.dtype.numpy.name
                    or values.size % tensor.size
                    or not values.size
                ):
                    is_dequantized = (
                        values.dtype.kind == "f" and not tensor.dtype.is_float and tensor.quantization
                    )
                    advice = "Dump it as it is, without dequantizing." if is_dequantized else _OTHER_MODEL
                    raise InputError(
                        f"{key!r} is {values.dtype}{list(values.shape)}, but {tensor} is "
                        f"{tensor.dtype}{list(tensor.shape)}. {advice}"
                    )
                self._series[role, tensor] = list(
                    values.astype(tensor.dtype.numpy).reshape(-1, *tensor.shape)
                )
        if strangers:
            listed = ", ".join(map(repr, strangers))
            self._dump.notes.append(f"Left out, since the model has no such tensor: {listed:.200}.")

    def read_log(self, path: Path) -> None:
        groups = [(key, list(lines)) for key, lines in groupby(_log_lines(path), key=lambda line: line[0])]
        for position, (key, lines) in enumerate(groups, 1):
            role, tensor = self._find(key)
            where = f"line {lines[0][1]:,}"
            if tensor is None:
                raise InputError(f"{where} has {key}, which the model lacks. {_OTHER_MODEL}")
            if not self._is_comparable(tensor):
                continue
            digits = "".join(text for _, _, text in lines)
            count, left = divmod(len(digits), 2 * tensor.nbytes)
            if (left or not count) and position == len(groups) > 1:
                self._dump.notes.append(f"The dump ends in the middle of {key}, which is left out.")
            elif left or not count:
                raise InputError(
                    f"from {where}, {key} has {len(digits) / 2:,g} bytes, but {tensor} takes "
                    f"{tensor.nbytes:,}. Were lines lost? {_OTHER_MODEL}"
                )
            values = np.frombuffer(bytes.fromhex(digits[: len(digits) - left]), tensor.dtype.numpy)
            self._series.setdefault((role, tensor), []).extend(values.reshape(count, *tensor.shape))

    def finished(self) -> Dump:
        dump, series = self._dump, {}
        # An "input" goes last, and wins, since a run may overwrite the tensor.
        for (_, tensor), values in sorted(self._series.items(), key=lambda item: item[0][0] == "input"):
            if values and tensor.data is not None:
                dump.constants[tensor.index] = values[0]
            elif values:
                series[tensor.index] = values
        if not series:
            raise InputError(
                "it has none of the model's inputs or results. A log needs lines such as "
                "'midge output 0 807f', and an .npz needs tensors' indices for keys."
            )
        count, longest = (pick(map(len, series.values())) for pick in (min, max))
        if longest > count:
            dump.notes.append(
                f"Some tensors were dumped {longest:,} times and others {count:,}, so only the first "
                f"{count:,} of each are compared."
            )
        dump.runs = [{index: values[run] for index, values in series.items()} for run in range(count)]
        return dump

    def _find(self, key: str) -> tuple[str, Tensor | None]:
        main = self._main
        if match := _KEY.fullmatch(key):
            role = (match[1] or "tensor").lower()
            tensors = {"tensor": main.tensors, "input": main.inputs, "output": main.outputs}[role]
            return role, tensors[int(match[2])] if int(match[2]) < len(tensors) else None
        public = self._probe.program.graph.public_name
        named = [tensor for tensor in main.tensors if key in (tensor.name, public(tensor))]
        if len(named) > 1:
            raise InputError(f"{len(named)} tensors are called {key!r}. Use their indices for keys.")
        return "tensor", named[0] if named else None

    def _is_comparable(self, tensor: Tensor) -> bool:
        """Not state, a handle, or a constant that runtimes keep in a packed form."""
        return is_plain_constant(tensor) or tensor.index in self._probe.activations


def is_plain_constant(tensor: Tensor) -> bool:
    is_packed = tensor.dtype.bits < 8 and tensor.dtype is not BOOL
    return tensor.data is not None and bool(tensor.size) and not is_packed and not tensor.is_variable


def _log_lines(path: Path) -> Iterator[tuple[str, int, str]]:
    """The key, the number and the hex digits of each line of the dump, among whatever else was logged."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            for match in _LINE.finditer(line.replace(b"\0", b"")):  # PowerShell redirects to UTF-16
                yield " ".join(match[1].decode().lower().split()), number, match[2].decode().replace(" ", "")
