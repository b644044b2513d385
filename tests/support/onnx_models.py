"""Builds ONNX models, and compares their conversions with ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import midge
from midge.formats.onnx import read_onnx, run_source
from midge.formats.tflite import write_bytes
from tests.support import oracles


class Builder:
    """`b.Relu(x)` adds a node. An operand is a name, None, or numbers for a constant."""

    def __init__(self, opset=18, seed=0, prefix=""):
        self.opset, self.rng, self.prefix = opset, np.random.default_rng(seed), prefix
        self.nodes, self.inputs, self.constants, self.functions = [], [], [], []

    def input(self, *shape, dtype="float32"):
        name, element = f"{self.prefix}x{len(self.inputs)}", helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def weights(self, *shape):
        return (self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == float else array
        self.constants.append(numpy_helper.from_array(array, f"{self.prefix}c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, kind):
        def add(*operands, outputs=1, **attributes):
            inputs = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in operands]
            name = f"{self.prefix}{kind.lower()}{len(self.nodes)}"
            results = [f"{name}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(kind, inputs, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def graph(self, *outputs):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, declared, self.constants)

    def model(self, *outputs):
        domains = {"": self.opset, "ai.onnx.ml": 1, "com.microsoft": 1, "own": 1}
        opsets = [helper.make_opsetid(*each) for each in domains.items()]
        return helper.make_model(
            self.graph(*outputs), opset_imports=opsets, ir_version=10, functions=self.functions
        )

    def build(self, *outputs):
        return self.model(*outputs).SerializeToString()


def runtime():
    return pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")


def on_runtime(model, reading, inputs):
    """Inputs and outputs are laid out as the graph's are."""
    options = runtime().SessionOptions()
    options.graph_optimization_level = runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime().InferenceSession(model, options)
    feeds = {
        name: np.moveaxis(x, -1, 1) if name in reading.channels_last_inputs else x
        for name, x in inputs.items()
    }
    return [
        np.moveaxis(y, 1, -1) if each.name in reading.channels_last_outputs else y
        for each, y in zip(session.get_outputs(), session.run(None, feeds), strict=True)
    ]


def sample_inputs(reading):
    rng = np.random.default_rng(0)
    return {
        each.name: rng.standard_normal(each.shape, np.float32)
        if each.dtype.is_float
        else rng.integers(each.dtype.min, each.dtype.max, each.shape, each.dtype.numpy)
        for each in reading.graph.subgraphs[0].inputs
    }


def kinds_in(reading):
    return Counter(op.kind for op in reading.graph.subgraphs[0].ops)


def assert_close(found, wanted, label, slack=0):
    """To 1e-4 of each output's range, or to `slack`."""
    for a, b in zip(found, wanted, strict=True):
        assert a.shape == b.shape, f"{label} gives {a.shape}, not {b.shape}"
        spread = np.ptp(b := b.astype(float)) or np.abs(b).max()
        assert np.abs(a - b).max() <= max(1e-4 * spread, slack, 1e-6), (
            f"{label} is off by {np.abs(a - b).max()}"
        )


def check(model, slack=0, source_slack=0, **options):
    """midge, TFLM, LiteRT and `run_source` all give what ONNX Runtime does. Returns the reading."""
    reading = read_onnx(model, **options)
    content, inputs = write_bytes(reading.graph), sample_inputs(reading)
    wanted, arrays = on_runtime(model, reading, inputs), list(inputs.values())
    loaded = midge.load(content, engine="reference")
    assert [str(each) for each in loaded.findings if "(GELU)" not in str(each)] == []
    ours = loaded.run(*arrays)
    assert_close([ours] if len(wanted) == 1 else ours, wanted, "midge", slack)
    assert_close(oracles.litert(content, [arrays])[0], wanted, "LiteRT", slack)
    if not loaded.findings:  # twice, since nothing may be left over from the first run
        assert_close(oracles.tflm(content, [arrays, arrays])[1], wanted, "TFLM", slack)
    assert_close(run_source(reading, inputs).values(), wanted, "run_source", source_slack)
    return reading
