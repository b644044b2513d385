"""Runs the ONNX source itself, with `onnx.reference`, for a conversion to be compared with."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from midge.dtypes import Array
from midge.errors import InputError, UnsupportedError
from midge.formats.onnx.node import numpy_type
from midge.formats.onnx.reader import Reading


def run_source(reading: Reading, inputs: Mapping[str, Array], seconds: float = 30) -> dict[str, Array]:
    """x"""
    model = reading.source
    types = {e.name: numpy_type(e.type.tensor_type.elem_type) for e in model.graph.input}
    feeds = {
        n: (np.moveaxis(x, -1, 1) if n in reading.channels_last_inputs else x).astype(types[n])
        for n, x in inputs.items()
    }
    res = ReferenceEvaluator(model).run(None, feeds)
    return {
        e.name: np.moveaxis(r, 1, -1) if e.name in reading.channels_last_outputs else r
        for e, r in zip(model.graph.output, res)
    }
