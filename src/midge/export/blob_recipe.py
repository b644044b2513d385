"""NAME_blob.toml: what it takes to make further blobs for firmware that has been shipped."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from midge.errors import InputError
from midge.export.blob import FORMAT, Fingerprint, fingerprints
from midge.export.generate import Export
from midge.steps import Conv

# The options that shape the code, and those with which the model is loaded.
CODE_OPTIONS = {
    "target": str,
    "optimize": str,
    "keep_input": bool,
    "caller_buffers": bool,
    "fixed_scales": bool,
}
CODE_OPTIONS |= dict.fromkeys(("ram", "fast_ram", "slice_work"), int) | {"general_ops": list}
LOAD_OPTIONS = {"arithmetic": str, "signature": str, "input_shapes": dict}
_LARGEST_FILE = 2**24


@dataclass(frozen=True)
class BlobRecipe:
    architecture: str
    options: Mapping[str, Any]
    ops: Sequence[Fingerprint]

    @classmethod
    def of(cls, export: Export, options: Mapping[str, Any]) -> BlobRecipe:
        assert export.blob
        layers = (step for step in export.compiled.choices if isinstance(step, Conv))
        general = dict.fromkeys(str(step.origin) for step in layers if step.takes_any_scales)
        options = {**options, "general_ops": list(general)}
        given = {key: options[key] for key in CODE_OPTIONS | LOAD_OPTIONS if options.get(key) is not None}
        return cls(export.blob.architecture.hex(), given, fingerprints(export.compiled))

    @classmethod
    def read(cls, path: Path) -> BlobRecipe:
        remedy = "Give the NAME_blob.toml that `midge export --updatable` wrote."
        try:
            with path.open("rb") as file:
                table = tomllib.loads(file.read(_LARGEST_FILE).decode("utf-8-sig"))
            if table["format"] != FORMAT:
                raise InputError(f"{path}: it is for blobs of another format. Use the midge that wrote it.")
            options = table["options"]
            if any(type(value) is not (CODE_OPTIONS | LOAD_OPTIONS)[key] for key, value in options.items()):
                raise ValueError
            return cls(str(table["architecture"]), options, [Fingerprint(*op) for op in table["ops"]])
        except OSError as error:
            raise InputError(f"{path}: cannot read it: {error.strerror}. {remedy}") from None
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise InputError(f"{path}: it is no recipe for blobs, or is damaged. {remedy}") from None

    def text(self) -> str:
        return "\n".join(
            [
                "# `midge blob` makes blobs for this export from this file. Keep it with the firmware.",
                f"format = {FORMAT}",
                f"architecture = {_toml(self.architecture)}",
                "ops = [  # with checksums of each one's shapes and code",
                *(f"    {_toml(op)}," for op in self.ops),
                "]\n\n[options]",
                *(f"{key} = {_toml(value)}" for key, value in self.options.items()),
                "",
            ]
        )

    def difference(self, other: BlobRecipe) -> str:
        """Why the other's blob does not fit this one's firmware."""
        pairs = list(zip_longest(self.ops, other.ops))
        for ours, theirs in pairs:
            if ours is None or theirs is None:
                return f"it has {len(other.ops):,} ops, and the firmware {len(self.ops):,}. {_NEW_FIRMWARE}"
            if ours.op != theirs.op:
                return f"it has {theirs.op}, where the firmware has {ours.op}. {_NEW_FIRMWARE}"
            if ours.shapes != theirs.shapes:
                return (
                    f"its {theirs.op} has other shapes, types or options than the firmware's. {_NEW_FIRMWARE}"
                )
        for ours, theirs in pairs:
            if ours.code != theirs.code:
                return (
                    f"its {theirs.op} has the firmware's shapes, but values that need other code. "
                    f"{_SAME_MIDGE} Otherwise quantize it again, or export new firmware from it."
                )
        if self.options.get("fixed_scales"):
            return (
                "its ops are the firmware's, but the firmware has a chain, with the scales and zero points "
                "of the inputs and outputs built in. Give the model the same ones, or export new firmware."
            )
        return f"its ops are connected in another way, or its outputs differ. {_SAME_MIDGE} {_NEW_FIRMWARE}"


_NEW_FIRMWARE = "Another architecture needs new firmware."
_SAME_MIDGE = "If another version of midge exported the firmware, use that one."


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return f"[{', '.join(map(_toml, value))}]" if hasattr(value, "__iter__") else str(int(value))
