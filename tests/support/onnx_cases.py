"""The node cases that the onnx package generates. `python -m tests.support.onnx_cases` writes their table."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import midge
from midge.formats.onnx import read_onnx
from midge.formats.onnx.dialects import QLINEAR
from midge.formats.onnx.ops import EXPANDED, HANDLERS
from midge.formats.tflite import write_bytes
from tests.support import needs, oracles

PAGE = needs.ROOT / "docs" / "onnx.md"
KINDS = sorted({*HANDLERS, *EXPANDED, *QLINEAR})
WITHOUT_CASES = {*QLINEAR, "Normalizer", "Scaler", "ZipMap"} - {"QLinearConv", "QLinearMatMul"}
TYPES = ("float32", "float64", "int32", "int64", "bool", "int8", "uint8", "int16")
_NARROWED = {"int64": "int32", "float64": "float32"}
# A case feeds every input. But for the first and these, a real model has them as constants.
_FED = re.compile(r"[AB]|[KVY]|data_0|inputs|Inputs|updates|initial_[ch]|attn_mask|past_.*|target_type")
_FED_INDICES = ("Gather", "ArrayFeatureExtractor")
_ONLY_FIRST = {"BatchNormalization", "Conv", "ConvTranspose", "GRU", "LSTM", "RNN"}


@dataclass
class Case:
    name: str
    kind: str
    dtype: str
    model: bytes
    inputs: list
    outputs: list
    rtol: float
    atol: float


@cache
def cases():
    """By op. Each has one node, and only types that the table has columns for."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        generated = collect_testcases()
    found = defaultdict(list)
    for each in generated:
        nodes = each.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type in KINDS and "_expanded" not in each.name:
            inputs, outputs = ([_array(item) for item in items] for items in each.data_sets[0])
            if all(item is not None and item.dtype.name in TYPES for item in (*inputs, *outputs)):
                found[nodes[0].op_type].append(_case(each, inputs, outputs))
    return found


def _array(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.ndarray | np.generic) else None


def _case(generated, inputs, outputs):
    model = onnx.ModelProto.FromString(generated.model.SerializeToString())
    node, fed = model.graph.node[0], []
    formals = [each.name for each in onnx.defs.get_schema(node.op_type, domain=node.domain).inputs]
    for declared, values in zip(model.graph.input, inputs, strict=True):
        place = list(node.input).index(declared.name)
        formal = formals[min(place, len(formals) - 1)]
        is_data = _FED.fullmatch(formal) or node.op_type in (*_FED_INDICES, "Where")
        if values.size and (place == 0 or (is_data and (node.op_type not in _ONLY_FIRST or "_" in formal))):
            fed.append(values)
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, declared.name))
    dtype = inputs[node.op_type == "Where"].dtype.name
    name, content = generated.name.removeprefix("test_"), model.SerializeToString()
    return Case(name, node.op_type, dtype, content, fed, outputs, generated.rtol, generated.atol)


def convert(case):
    """The .tflite file, or else why the case is not claimed."""
    try:
        content = write_bytes(read_onnx(case.model, keep_layout=True).graph)
    except midge.UnsupportedError as error:
        causes = re.findall(r"^  \S+ with (.*?): '", str(error), re.MULTILINE)
        return causes[0] if causes else "an empty tensor" if "is empty" in str(error) else str(error)
    findings = midge.load(content, engine="reference").findings
    return "types that TFLM refuses" if any("GELU" not in str(each) for each in findings) else content


def check(case, content):
    """In midge, TFLM and LiteRT, to the case's own tolerance. Quantized results may be one step off."""
    model = midge.load(content, engine="reference")
    inputs = [values.astype(each.dtype) for values, each in zip(case.inputs, model.inputs, strict=True)]
    ours = model.run(*inputs)
    results = {"midge": [ours] if len(case.outputs) == 1 else list(ours)}
    results["LiteRT"] = oracles.litert(content, [inputs])[0]
    if not model.findings:
        results["TFLM"] = oracles.tflm(content, [inputs])[0]
    atol = 1 if case.kind.startswith("QLinear") else max(case.atol, 1e-6)
    for runtime, outputs in results.items():
        for found, wanted in zip(outputs, case.outputs, strict=True):
            label = f"{case.name} in {runtime}"
            assert found.shape == wanted.shape, label
            assert found.dtype == _NARROWED.get(wanted.dtype.name, wanted.dtype), label
            rtol = case.rtol * (wanted.dtype.kind == "f")
            np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol, atol, err_msg=label)


@cache
def outcomes(kind):
    return [(case, convert(case)) for case in cases()[kind]]


def table():
    lines = ["| Op | Types | Cases | Refused |", "|---|---|---|---|"]
    for kind in KINDS:
        passed = [case.dtype for case, outcome in outcomes(kind) if isinstance(outcome, bytes)]
        causes = sorted({outcome for _, outcome in outcomes(kind) if isinstance(outcome, str)})
        if passed:
            types = ", ".join(dtype for dtype in TYPES if dtype in passed)
            lines.append(f"| {kind} | {types} | {len(passed)} | {'; '.join(causes)} |")
    return "\n".join(lines) + "\n"


def page():
    return PAGE.read_text(encoding="utf-8").partition("| Op | Types |")[0] + table()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
