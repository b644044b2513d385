"""A tensor as users' own ops and kernels see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from midge.dtypes import Array, Shape
from midge.graph import Quantization, Tensor
from midge.steps import View


@dataclass(frozen=True, eq=False)
class Operand:
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None
    _view: View = field(repr=False)

    @classmethod
    def _of(cls, tensor: Tensor, view: View) -> Operand:
        return cls(tensor.shape, tensor.dtype.numpy, tensor.quantization, view.reshape(*tensor.shape))

    @property
    def size(self) -> int:
        return self._view.size

    @property
    def constant(self) -> Array | None:
        """Its values, if they are known before the model runs."""
        values = self._view.constant
        return None if values is None else values.view(self.dtype).copy()
