"""Lowers a Graph to steps, and finds where TFLM would fail on it as a whole."""

from midge.lower.program import infer_shape, prepare

__all__ = ["infer_shape", "prepare"]
