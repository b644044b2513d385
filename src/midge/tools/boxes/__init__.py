"""Boxes from a detector's outputs."""

from midge.tools.boxes.options import BOX_HEADS, Box, Boxes

__all__ = ["BOX_HEADS", "Box", "Boxes"]
