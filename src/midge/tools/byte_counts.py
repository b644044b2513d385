"""Sizes of memory as people write them."""

import re
from decimal import Decimal

from midge.errors import InputError

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def byte_count(size: int | str, what: str = "a number of bytes") -> int:
    """Reads 65536, "0x10000", "64K", "64 kB" or "1.5MiB". K is 1,024, as on data sheets."""
    text = str(size).strip().lower()
    if re.fullmatch(r"0x[0-9a-f]{1,12}", text):
        return int(text, 16)
    if match := re.fullmatch(r"([0-9]{1,15})\s*b?|([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([kmg])(?:i?b)?", text):
        return int(Decimal(match[1] or match[2]) * _UNITS[match[3] or ""])
    raise InputError(f"{size!r} is not {what}. Give one such as 65536, 64K or 1.5M.")
