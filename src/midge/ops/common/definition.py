"""All that midge knows of an op. Each module of ops ends in `OPS`, a table of these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from midge.graph import Op, Tensor
from midge.ops.common.node import Prepare

FIRST, SECOND, ALL = slice(1), slice(1, 2), slice(None)  # of an op's inputs


@dataclass(frozen=True)
class OpDef:
    prepare: Prepare | None  # None only for an op that midge lacks
    _: KW_ONLY
    macs: Callable[[Op], int | None] = lambda op: 0  # with taps on the padding. None if the input decides
    defaults: Mapping[str, Any] = field(
        default_factory=dict
    )  # for the builder, where the schema's 0 is no use
    copies: slice = field(
        default_factory=lambda: slice(0)
    )  # the inputs whose integers it only moves or picks
    ignores_scales: bool = False
    channel_axis: int | None = None  # of its weights, which may have a scale for each output channel

    # The rest is about TFLM's reference kernel. Sizes are in bytes, with 64-bit pointers.
    in_tflm: bool = True
    resolver: str | None = None  # the method of MicroMutableOpResolver, if the op's name does not give it
    min_inputs: int = 0  # if it counts them, absent ones too
    max_inputs: int | None = None
    scratch: Callable[[Op], Sequence[int]] = lambda op: ()  # the buffers that it asks for, in order
    record_bytes: int = 32  # of its OpData
    persistent: Callable[[Op], int] = lambda op: 0  # what else it keeps: multipliers, tables and state


def tensor_record_bytes(tensor: Tensor) -> int:
    """The bytes of the TfLiteTensor that TFLM makes for a tensor."""
    return 112 + (4 * len(tensor.quantization.scales) if tensor.quantization else 0)
