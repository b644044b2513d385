"""The versions of TFLM's arithmetic."""

from __future__ import annotations

import enum

from midge.errors import InputError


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
