"""Turns a classifier's output, of probabilities or of logits, into a score for each class."""

import math

import numpy as np

from midge.api import TensorInfo
from midge.data.ranges import span
from midge.dtypes import Array
from midge.errors import InputError

HEADS = ("probabilities", "logits")

_LINEAR_OPS = {"FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL", "ADD", "MEAN", "AVERAGE_POOL_2D"}
_NEAR_0_AND_1 = (-0.5, 1.5)  # where a linear layer stays that was trained on the labels themselves


class Head:
    """`kind` is one of `HEADS`, if the user gave it."""

    def __init__(self, output: TensorInfo, kind: str | None) -> None:
        if kind not in (None, *HEADS):
            raise InputError(f"the head must be probabilities or logits, not {kind!r}.")
        self.output, self._kind = output, kind
        self.is_lone = math.prod(output.shape) == 1
        may_be_negative = output.quantization is None or span(output)[0] < 0
        self.seems_logits = kind is None and output._last_op in _LINEAR_OPS and may_be_negative
        self._low, self._high = math.inf, -math.inf  # of a lone score

    def scores(self, output: Array) -> Array:
        """A column for each class. A lone score is for the second of two."""
        if not self.is_lone:
            return _softmax(output) if self._kind == "logits" else output
        self._low, self._high = min(self._low, output.min()), max(self._high, output.max())
        if self.are_logits:
            return _softmax(np.hstack([np.zeros_like(output), output]))
        if self._kind is None and (self._low < 0 or self._high > 1):
            raise InputError(
                f"the lone score {self.output} is no probability: it is not within 0 to 1. "
                "Give --head logits if the classes part at 0, or --head probabilities if at 0.5."
            )
        return np.hstack([1 - output, output])

    @property
    def are_logits(self) -> bool:
        return self._kind == "logits" or (self.is_lone and self.seems_logits)

    def require_threshold(self) -> None:
        """Refuse scores for which a threshold could mean two things."""
        if self.seems_logits and not self.is_lone:
            raise InputError(
                "the model ends without a softmax, so the threshold could be for either. Give --head logits "
                "to hold it against their softmax, or --head probabilities for the scores as they are."
            )

    def require_settled(self) -> None:
        """Once all is scored: refuse a lone score whose values leave in doubt where the classes part."""
        least, most = _NEAR_0_AND_1
        if self.is_lone and self.seems_logits and least <= self._low and self._high <= most:
            raise InputError(
                f"the lone score {self.output} has no sigmoid, yet it stays within {self._low:.3g} to "
                f"{self._high:.3g}. Give --head logits if the classes part at 0, or --head probabilities."
            )


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
