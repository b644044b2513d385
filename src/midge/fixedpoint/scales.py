"""Constants that are derived from a model's scales once, before it runs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from midge.dtypes import Array
from midge.errors import ModelError


class FactorError(ModelError):
    """Whoever knows the op adds which scale is to blame."""


@dataclass(frozen=True, eq=False)
class Multiplier:
    """A real factor, or one for each channel, as `mantissa * 2**(shift - 31)`."""

    mantissa: Array  # int32, one dimension
    shift: Array  # int8, one dimension
    rounds_once: bool = False

    @classmethod
    def of(cls, real: npt.ArrayLike, max_shift: int = 30, rounds_once: bool = False) -> Multiplier:
        factors = np.atleast_1d(np.asarray(real, np.float64))
        fraction, shift = np.frexp(factors)
        mantissa = round_half_away(fraction * 2**31)
        carried = mantissa == 2**31
        mantissa, shift = np.where(carried, 2**30, mantissa), shift + carried
        if not np.isfinite(factors).all() or (shift > max_shift).any():
            raise FactorError(
                f"has scales that call for a factor of {np.abs(factors).max():.3g}, and TFLM's arithmetic "
                f"holds only those under {2.0**max_shift:.3g}."
            )
        kept = shift >= -31
        return cls((mantissa * kept).astype(np.int32), (shift * kept).astype(np.int8), rounds_once)

    def real(self) -> Array:
        return np.ldexp(self.mantissa / 2**31, self.shift)


def round_half_away(x: npt.ArrayLike) -> Array:
    """C's round(). NumPy's and Python's send ties to even."""
    whole = np.trunc(x)
    with np.errstate(invalid="ignore"):
        return np.asarray(whole + np.copysign(np.abs(x - whole) >= 0.5, x))
