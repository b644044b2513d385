"""What each op computes, by family. An op's `prepare` checks it and returns its steps."""

import importlib
import pkgutil

from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.graph import Op
from midge.ops.common.definition import OpDef

# Every op that midge runs, by its name in the schema.
OPS: dict[str, OpDef] = {
    kind: each
    for module in pkgutil.walk_packages(__path__, f"{__name__}.")
    for kind, each in getattr(importlib.import_module(module.name), "OPS", {}).items()
}
_UNKNOWN = OpDef(None, in_tflm=False)


def definition(kind: str) -> OpDef:
    return OPS.get(kind, _UNKNOWN)


def count_macs(op: Op) -> int | None:
    return definition(op.kind).macs(op)


def resolver_method(kind: str) -> str | None:
    """The method that registers an op with TFLM's MicroMutableOpResolver, if TFLM has the op."""
    name = kind.removeprefix(CUSTOM_PREFIX)
    regular = name.removeprefix("Signal") if name.startswith("Signal") else name.title().replace("_", "")
    return definition(kind).resolver or f"Add{regular}" if definition(kind).in_tflm else None
