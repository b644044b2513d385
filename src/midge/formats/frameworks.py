"""What to do with a model that a training framework has saved in its own format."""

import os
from pathlib import Path

from midge.errors import UnsupportedError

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
