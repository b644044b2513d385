"""The .tflite file format."""

from midge.formats.tflite.reader import read_bytes, read_content, read_file
from midge.formats.tflite.writer import write_bytes

__all__ = ["read_bytes", "read_content", "read_file", "write_bytes"]
