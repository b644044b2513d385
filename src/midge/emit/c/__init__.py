"""Prints scalar functions as C99 that has no undefined behaviour."""

from midge.emit.c.spelling import comment, indent, literal, string, type_name
from midge.emit.c.unit import Pausing, Unit

__all__ = ["Pausing", "Unit", "comment", "indent", "literal", "string", "type_name"]
