"""What quantizing has made, and what that has cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from midge.dtypes import FLOAT32, INT8, INT16
from midge.errors import MidgeError
from midge.ops import count_macs
from midge.quantizer.layers import Layer
from midge.quantizer.partition import Group
from midge.quantizer.search import Candidate
from midge.tools.check import Check


@dataclass(frozen=True)
class Score:
    """The quantized model beside the float one, on some of the samples."""

    runs: int
    loss: float  # in points. docs/quantize.md says how it is estimated
    uncertainty: float  # the standard error of that
    agreement: float | None  # the share of runs with the float model's class. None without classes
    error: float  # RMS, as a share of how much the output varies
    accuracy: float | None  # None without labels
    float_accuracy: float | None


@dataclass(frozen=True)
class Widened:
    """An activation in 16 bits."""

    tensor: str
    op: str  # that writes it. Empty for an input
    error_share: float  # of all the error that int8 activations cause in the outputs


@dataclass(frozen=True)
class Quantized:
    content: bytes = field(repr=False)  # the .tflite file
    misses: tuple[str, ...]  # a sentence for each goal that was not met
    max_loss: float
    searched: Score
    held_out: Score  # on samples that set no range, weight or format
    int8_loss: float | None  # on the searched samples, before any activation was widened. None if none was
    widened: tuple[Widened, ...]  # the most error first
    int4_weights: tuple[str, ...]
    float_ops: tuple[str, ...]  # those that TFLM has in no integer type
    int8_share: float  # of the MACs
    needs_export: bool  # stock TFLM lacks one of its kernels
    check: Check  # its cost on the target, and its findings
    notes: tuple[str, ...]
    preprocessing: tuple[str, ...]
    warnings: tuple[str, ...]
    unreadable: tuple[str, ...]


class GoalError(MidgeError):
    """No model held the accuracy within the budgets. `nearest` came nearest, and it has been written."""

    def __init__(self, nearest: Quantized) -> None:
        super().__init__(nearest)
        self.nearest = nearest

    def __str__(self) -> str:
        return " ".join(self.nearest.misses)


def widened(chosen: Candidate, effects: Mapping[Group, float]) -> Iterator[Widened]:
    writers, total = chosen.calibration.network.writers, sum(effects.values()) or 1
    for group in sorted(filter(chosen.formats.wide.__contains__, effects), key=lambda group: -effects[group]):
        writer = writers.get(group[0])
        yield Widened(group[0].name, writer.kind if writer else "", effects[group] / total)


def int4_weights(chosen: Candidate) -> tuple[str, ...]:
    weights = dict.fromkeys(layer.weights for layer in Layer.all_in(chosen.calibration.network))
    return tuple(each.name for each in weights if each in chosen.formats.packed)


def float_ops(chosen: Candidate) -> tuple[str, ...]:
    return tuple(dict.fromkeys(op.kind for op, dtype in chosen.assembly.types.items() if dtype is FLOAT32))


def int8_share(chosen: Candidate) -> float:
    macs = dict.fromkeys((INT8, INT16, FLOAT32), 0)
    for op, dtype in chosen.assembly.types.items():
        macs[dtype] += count_macs(op) or 0
    return macs[INT8] / sum(macs.values()) if any(macs.values()) else float(not chosen.formats.wide)
