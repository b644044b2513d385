"""Reads ONNX into a Graph of TFLite's ops. Import it only for an ONNX file: `onnx` is slow to load."""

from importlib.util import find_spec

from midge.errors import UnsupportedError

if find_spec("onnx") is None:
    raise UnsupportedError("ONNX models need the onnx package: pip install 'midge[onnx]'")

from midge.formats.onnx.reader import Reading, read_onnx
from midge.formats.onnx.reference import run_source

__all__ = ["Reading", "read_onnx", "run_source"]
