"""Constants that are derived from a model's scales, and the versions of TFLM's arithmetic."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from midge.dtypes import Array
from midge.errors import InputError, ModelError


class Arithmetic(enum.Enum):
    TFLM = "tflm"  # since 13 October 2026
    LEGACY = "tflm-legacy"  # until then, when some multipliers were worked out in float32
    SINGLE_ROUNDING = "tflm-single-rounding"  # TFLM built with TFLITE_SINGLE_ROUNDING

    @classmethod
    def named(cls, name: str) -> Arithmetic:
        try:
            return cls(name)
        except ValueError:
            choices = ", ".join(arithmetic.value for arithmetic in cls)
            raise InputError(f"there is no arithmetic {name!r}. Use one of: {choices}.") from None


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
