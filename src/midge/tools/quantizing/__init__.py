"""`midge.quantize`: from a float model and samples to a file, with an account of what was lost."""

from midge.tools.quantizing.account import GoalError, Quantized
from midge.tools.quantizing.quantize import quantize

__all__ = ["GoalError", "Quantized", "quantize"]
