"""Finds which tensor of a float model each tensor of its quantized twin stands for, without their names.

An op pairs with one of the same kind that reads the twins of its inputs, and the weights settle a tie. That
holds however wrong the values have become. Where the converter fused or split ops, the values decide.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from midge.dtypes import Array
from midge.graph import Op, Tensor
from midge.tools.diff.constants import real_values
from midge.tools.diff.probe import Probe, Values

CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
_ALIKE = 0.5  # the relative error below which two tensors may be the same one


@dataclass
class Pairing:
    twins: dict[int, int] = field(default_factory=dict)  # from a quantized tensor's index to a float one's
    # Where a converter dropped a RELU or the like, since the tensor's range clamps the same.
    implied_activations: dict[Tensor, str] = field(default_factory=dict)


class Pairer:
    def __init__(self, floats: Probe, quantized: Probe, float_values: Values, real_values: Values) -> None:
        """The values are those of a few samples; the quantized model's are dequantized."""
        self._floats, self._quantized = floats, quantized
        self._float_values, self._real_values = float_values, real_values
        self._pairing = Pairing()
        self._untaken: defaultdict[int, dict[int, Tensor]] = defaultdict(dict)  # by size
        for index, tensor in floats.activations.items():
            if index in floats.writers and self._float_op(tensor).kind not in CONVERSIONS:
                self._untaken[tensor.size][index] = tensor

    def pair(self, float_inputs: list[Tensor]) -> Pairing:
        """`float_inputs` are in the order of the quantized model's."""
        quantized, twins = self._quantized, self._pairing.twins
        twins |= {q.index: f.index for q, f in zip(quantized.main.inputs, float_inputs, strict=True)}
        for op in quantized.main.ops:
            for position, tensor in enumerate(op.outputs):
                if tensor.index not in quantized.activations:
                    continue
                if op.kind in CONVERSIONS:
                    if (sources := quantized.sources(op)) and sources[0].index in twins:
                        twins[tensor.index] = twins[sources[0].index]
                elif twin := self._twin(op, position):
                    twins[tensor.index] = self._untaken[twin.size].pop(twin.index).index
                    if (clamp := _clamp(self._float_op(twin))) and not _clamp(op):
                        self._pairing.implied_activations[tensor] = clamp
        self._pair_outputs()
        return self._pairing

    def _pair_outputs(self) -> None:
        """An output stands for one of the float model's, however little else the models share."""
        twins = self._pairing.twins
        taken = {twins.get(tensor.index) for tensor in self._quantized.main.outputs}
        outputs = {t.index: t for t in self._floats.main.outputs if t.index in self._float_values}
        left = [tensor for index, tensor in outputs.items() if index not in taken]
        for tensor in self._quantized.main.outputs:
            if tensor.index not in self._real_values or twins.get(tensor.index) in outputs:
                continue
            if errors := {each: self._error(tensor, each) for each in left if each.size == tensor.size}:
                left.remove(twin := min(errors, key=errors.__getitem__))
                twins[tensor.index] = twin.index

    def _error(self, tensor: Tensor, candidate: Tensor) -> float:
        return _relative_error(self._real_values[tensor.index], self._float_values[candidate.index])

    def _twin(self, op: Op, position: int) -> Tensor | None:
        tensor = op.outputs[position]
        candidates = list(self._untaken[tensor.size].values())
        errors = {each: self._error(tensor, each) for each in candidates}
        closest = min(candidates, key=lambda each: (errors[each], each.shape != tensor.shape), default=None)
        in_place = [each for each in candidates if self._is_in_place(op, position, each)]
        if not in_place:
            return closest if closest and errors[closest] < _ALIKE else None
        weights = {each: self._weight_error(op, self._float_op(each)) for each in in_place}
        chosen = min(in_place, key=lambda each: (weights[each] or 0, errors[each]))
        # The quantized op may have swallowed the next float one, such as a RELU.
        followers = [each for each in candidates if self._floats.sources(self._float_op(each)) == [chosen]]
        follower = min(followers, key=errors.__getitem__, default=None)
        return follower if follower and errors[follower] < min(errors[chosen] / 2, _ALIKE) else chosen

    def _is_in_place(self, op: Op, position: int, candidate: Tensor) -> bool:
        other = self._float_op(candidate)
        read = {tensor.index for tensor in self._floats.sources(other)}
        twins, sources = self._pairing.twins, self._quantized.sources(op)
        known = {twins[tensor.index] for tensor in sources if tensor.index in twins}
        return (
            other.kind == op.kind
            and candidate.shape == op.outputs[position].shape
            and list(other.outputs).index(candidate) == position
            and known <= read
            and bool(known or not sources)
        )

    def _weight_error(self, op: Op, other: Op) -> float | None:
        """The relative error between two ops' weights: their largest constants in the same place."""
        pairs = [
            (ours, theirs)
            for ours, theirs in zip(op.inputs, other.inputs, strict=False)
            if ours and theirs and ours.data is not None and theirs.data is not None and ours.quantization
        ]
        if not pairs:
            return None
        ours, theirs = max(pairs, key=lambda pair: pair[0].size)
        if ours.shape != theirs.shape:
            return np.inf
        return _relative_error(real_values(ours), real_values(theirs))

    def _float_op(self, tensor: Tensor) -> Op:
        return self._floats.main.ops[self._floats.writers[tensor.index]]


def _clamp(op: Op) -> str | None:
    return next(
        (kind for kind in (op.kind, op.options.get("fused_activation_function")) if kind in _CLAMPS), None
    )


def _relative_error(values: Array, reference: Array) -> float:
    wanted = reference.ravel().astype(np.float64)
    error = np.linalg.norm(values.ravel() - wanted) / (np.linalg.norm(wanted) or 1)
    return float(error) if np.isfinite(error) else np.inf
