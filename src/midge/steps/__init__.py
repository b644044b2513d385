"""The few forms that every op is reduced to. Each can evaluate itself on NumPy arrays."""

from midge.steps.base import (
    Block,
    Build,
    Computation,
    Finding,
    Formula,
    Operands,
    Origin,
    Producer,
    Program,
    Step,
    Verdict,
    Workspace,
    run,
    walk,
)
from midge.steps.buffers import Buffer, Storage, View
from midge.steps.control import Fail, Switch, While
from midge.steps.conv import Conv
from midge.steps.elementwise import Map, Pad, copy, fill, identity
from midge.steps.fused import Fused
from midge.steps.indexed import Indexed, IndexedMap
from midge.steps.reduce import Combine, Pool, Reduce, Scan
from midge.steps.routine import Routine
from midge.steps.window import Window, WindowAxis

__all__ = [
    "Block",
    "Buffer",
    "Build",
    "Combine",
    "Computation",
    "Conv",
    "Fail",
    "Finding",
    "Formula",
    "Fused",
    "Indexed",
    "IndexedMap",
    "Map",
    "Operands",
    "Origin",
    "Pad",
    "Pool",
    "Producer",
    "Program",
    "Reduce",
    "Routine",
    "Scan",
    "Step",
    "Storage",
    "Switch",
    "Verdict",
    "View",
    "While",
    "Window",
    "WindowAxis",
    "Workspace",
    "copy",
    "fill",
    "identity",
    "run",
    "walk",
]
