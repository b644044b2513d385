"""From a program to functions over one arena: simplify, select kernels, plan memory, write the calls."""

from midge.compiler.layout import Layout
from midge.compiler.options import CompileOptions, Goal, Keep
from midge.compiler.pipeline import Compiled, compile_program

__all__ = ["CompileOptions", "Compiled", "Goal", "Keep", "Layout", "compile_program"]
