"""Tells what a model is, if it is no .tflite: ONNX, or a training framework's own format."""

import os
import re
from contextlib import suppress
from pathlib import Path

from midge.errors import UnsupportedError

# ONNX has no identifier. It starts with field 1, a small version, and then the tag of a later field.
_ONNX_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")
_FROM_PYTORCH = (
    "PyTorch",
    "model.load_state_dict(torch.load({path}))  # into your own class, or model = torch.jit.load(...)",
    "torch.onnx.export(model.eval(), (example_input,), 'model.onnx')",
)
_WRITE_TFLITE = "open('model.tflite', 'wb').write(converter.convert())"
_FROM_KERAS = (
    "Keras",
    "converter = tf.lite.TFLiteConverter.from_keras_model(keras.models.load_model({path}))",
    _WRITE_TFLITE,
)
_FROM_SAVED_MODEL = (
    "TensorFlow",
    "converter = tf.lite.TFLiteConverter.from_saved_model({path})",
    _WRITE_TFLITE,
)
_BY_SUFFIX = dict.fromkeys((".pt", ".pth"), _FROM_PYTORCH) | dict.fromkeys(
    (".keras", ".h5", ".hdf5"), _FROM_KERAS
)
_SAVED_MODEL = "saved_model.pb"


def is_onnx(model: object) -> bool:
    """By its first bytes, or else by its name."""
    if isinstance(model, bytes | bytearray | memoryview):
        start, suffix = bytes(model[:8]), ""
    elif isinstance(model, str | os.PathLike):
        start, suffix = b"", Path(model).suffix.lower()
        with suppress(OSError):
            if Path(model).is_file():  # a pipe can be read only once
                with Path(model).open("rb") as file:
                    start = file.read(8)
    else:
        return False
    looks_so = suffix != ".pb" and bool(_ONNX_START.match(start))  # a SavedModel starts in the same way
    return start[4:] != b"TFL3" and (suffix == ".onnx" or looks_so)


def refuse_framework_file(model: str | os.PathLike[str]) -> None:
    """For a path that holds no .tflite. The file is never opened: PyTorch's can run code."""
    path = Path(model)
    folder = path.parent if path.name == _SAVED_MODEL else path
    if os.path.isfile(folder / _SAVED_MODEL):  # noqa: PTH113 (it is false, too, where access is denied)
        framework, *lines = _FROM_SAVED_MODEL
    elif path.suffix.lower() in _BY_SUFFIX and os.path.exists(path):  # noqa: PTH110
        framework, *lines = _BY_SUFFIX[path.suffix.lower()]
    else:
        return
    code = "".join(f"\n    {line.format(path=repr(str(folder)))}" for line in lines)
    raise UnsupportedError(
        f"{model}: this is {framework}'s own format. Export it in Python, and give midge the result:{code}"
    ) from None
