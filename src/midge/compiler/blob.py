"""Moves what retraining changes out of the kernels, and gives it places in a blob.

Sizes and the constants that steer a kernel stay in the code, so that no blob can lead it astray. Where a
constant lies must not depend on its value either, so ops share none, even if theirs are equal.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from midge.arena import align
from midge.dtypes import INT8, UINT8, Array
from midge.fixedpoint.formulas import Requantize
from midge.ir import Builder, Expr, Memory, Pointer
from midge.ir.confine import Extent, confine
from midge.ir.expr import Setting, walk
from midge.ir.statements import expressions
from midge.ir.steering import steering
from midge.ir.substitute import substitute
from midge.kernels import Choice
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Declined
from midge.steps import Conv, Step, Storage, View

HEADER_BYTES, PORT_BYTES = 32, 8  # then come the constants. docs/shipping.md has the format
ALIGNMENT = 8
# The tuned epilogues' limits, less room for a factor of 4.
_LEAST_SHIFT, _MOST_SHIFT, _LARGEST_SUM = 3, 20, 2**27


def needs_general_scaling(step: Step) -> bool:
    """Whether a layer's values are past the tuned epilogues' limits, or so near that an update's may be."""
    if not isinstance(step, Conv) or not isinstance(step.epilogue, Requantize):
        return False
    try:
        channels = Convolution.of(step).requantization
    except Declined:
        return False
    fits = (channels.shift >= _LEAST_SHIFT) & (channels.multiplier >= 0)
    if step.input.dtype is INT8:
        fits &= (channels.shift <= _MOST_SHIFT) & (channels.largest <= _LARGEST_SUM)
    return not (fits | channels.is_constant).all()


def with_values_in_a_blob(step: Step, choice: Choice) -> Choice:
    """Its kernel then reads its settings from a table, and knows which of its parameters the blob holds."""
    kernel, function = choice.kernel, choice.kernel.function
    fixed = steering(function.body, is_confined := choice.clamps is not None)
    settings = [
        node
        for node in walk(expressions(function.body))
        if isinstance(node, Setting) and not node.is_size and node not in fixed
    ]
    b, table, data = Builder(), Memory("settings", UINT8), bytearray()
    loaded: dict[Hashable, Expr] = {}
    changes: dict[Expr, Expr] = {}
    for node in sorted(settings, key=lambda node: -node.dtype.size):
        # A convolution has one meaning for each name, and repeats it for each pixel of a tile.
        key = (node.name, node.dtype, node.value) if isinstance(step, Conv) else node
        if key not in loaded:
            loaded[key] = b.let(node.name, Pointer.at(table, len(data)).load(1, node.dtype))
            data += np.array(node.value, node.dtype.numpy).tobytes()
        changes[node] = loaded[key]
    body = b.body + substitute(function.body, changes)
    function = replace(function, parameters=function.parameters + [table] * bool(settings), body=body)
    clamps = confine(function, kernel.extents | {table: Extent(len(data))}) if is_confined else None
    table.data = np.frombuffer(data, np.uint8)  # only now, so that no proof rests on it
    in_blob = frozenset(
        memory
        for memory in function.parameters
        if memory not in fixed and (memory not in kernel.views or kernel.views[memory].constant is not None)
    )
    return replace(choice, kernel=replace(kernel, function=function, in_blob=in_blob), clamps=clamps)


class Blob:
    """The constants, in the order of their first use."""

    def __init__(self, port_count: int) -> None:
        self.memory = Memory("blob", UINT8)
        self.start = HEADER_BYTES + PORT_BYTES * port_count
        self.constants = bytearray()
        self._offsets: dict[Hashable, int] = {}

    @property
    def size(self) -> int:
        return self.start + len(self.constants)

    def view(self, step: Step, view: View) -> Pointer:
        assert view.buffer.data is not None
        offset = self._place((step.origin, view.buffer), view.buffer.data)
        return Pointer.at(self.memory, offset + view.offset * view.dtype.size)

    def table(self, step: Step, table: Memory) -> Pointer:
        """The bands or pieces of an op share a table, if they pack the same weights in the same way."""
        assert table.data is not None
        weights = tuple(view for view in step.reads if view.buffer.storage is Storage.CONSTANT)
        key = table if table.name == "settings" else (step.origin, weights, table.name, table.data.tobytes())
        return Pointer.at(self.memory, self._place(key, table.data))

    def _place(self, key: Hashable, data: Array) -> int:
        if key not in self._offsets:
            self._offsets[key] = self.size
            self.constants += data.tobytes().ljust(align(data.nbytes, ALIGNMENT), b"\0")
        return self._offsets[key]
