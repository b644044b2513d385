"""Each element-wise or reducing op says what TFLM would do with it, and the wheel bears that out."""

import importlib

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support import oracles
from tests.support.engines import reference
from tests.support.legacy import aborts_tflm

FAMILIES = {
    "elementwise": "arithmetic cast division logic maths quantize rectifiers sigmoid",
    "reduction": "arg_extreme cumsum product reduce",
    "nn": "normalization pool softmax",
}
CASES_OF_ALL = [
    case
    for family, names in FAMILIES.items()
    for name in names.split()
    for case in importlib.import_module(f"tests.ops.{family}.test_{name}").CASES
]
Q = Quantization


def verdicts(model, **options):
    return {finding.verdict for finding in midge.load(model, engine="reference", **options).findings}


def one_op(kind, values, given, *constants, inputs=1, **output):
    b = GraphBuilder()
    tensors = [b.input(values.shape, values.dtype, given) for _ in range(inputs)]
    return b.build(b.op(kind, [*tensors, *constants], **output)), [[values] * inputs]


def test_what_the_wheel_runs_is_never_said_to_be_refused():
    judged = [case for case in CASES_OF_ALL if case.judge is oracles.tflm]
    assert [case.name for case in judged if "refuses" in verdicts(case.model())] == []


@pytest.mark.parametrize(
    "case", [case for case in CASES_OF_ALL if case.judge is oracles.litert], ids=lambda case: case.name
)
def test_what_only_litert_judges_has_a_finding(case):
    model = case.model()
    found, runs = verdicts(model), case.runs(model)
    assert found
    if "refuses" in found:
        with pytest.raises((RuntimeError, ValueError)):
            oracles.tflm(model, runs)


BYTES, WORDS = np.int8([[0, 1, 100]]), np.int16([[0, 1, 100]])
SHARES = {"quantization": Q(1 / 256, -128)}

REFUSED = {
    "int16 zero point in MUL": one_op("MUL", WORDS, Q(0.1, 3), inputs=2),
    "int16 zero point in RELU": one_op("RELU", WORDS, Q(0.1, 3)),
    "int16 zero point in ABS": one_op("ABS", WORDS, Q(0.1, 3)),
    "int16 zero point in SOFTMAX": one_op("SOFTMAX", WORDS, Q(0.001, 3), quantization=Q(2**-15)),
    "int32 with a scale": one_op("ADD", np.int32([1]), Q(0.1), inputs=2),
    "an empty output": one_op("CUMSUM", np.ones((2, 0), np.float32), None, 0),
    "one term": one_op("ADD_N", np.float32([1]), None),
    "rank 5": one_op("L2_NORMALIZATION", np.ones((1, 1, 1, 1, 2), np.float32), None),
}
ABORTED = {
    "1,024 equal logits": one_op("SOFTMAX", np.zeros((1, 1024), np.int8), Q(0.1), **SHARES),
    "logits of a tiny scale": one_op("SOFTMAX", BYTES, Q(1e-9), **SHARES),
    "beta of 0": one_op("SOFTMAX", BYTES, Q(0.1), beta=0.0, **SHARES),
    "a tiny output scale": one_op("ADD", BYTES, Q(1), inputs=2, quantization=Q(1e-6)),
    "comparing with a scale of 1": one_op("LESS", BYTES, Q(1), inputs=2, dtype="bool"),
    "the mean of nothing": one_op("MEAN", np.ones((2, 0), np.float32), None, [1]),
    "PRELU of rank 5": one_op("PRELU", np.ones((1, 1, 1, 1, 2), np.float32), None, inputs=2),
}
# midge gives TFLM's answer to these, which is not the right one that follows the model and its runs.
KEPT = {
    "RELU6 to another scale": (*one_op("RELU6", BYTES, Q(0.1), quantization=Q(0.05)), [0, 2, 120]),
    "ZEROS_LIKE": (*one_op("ZEROS_LIKE", BYTES, Q(0.1, 7)), [7, 7, 7]),
    "TANH to another scale": (*one_op("TANH", BYTES, Q(0.1), quantization=Q(0.1)), [0, 1, 10]),
    "CUMSUM with a zero point": (*one_op("CUMSUM", np.int8([10, 10]), Q(1, 10), 0), [10, 10]),
    "CUMSUM of 33": (*one_op("CUMSUM", np.full(33, 127, np.int8), Q(1), 0), [127] * 33),
    "MEAN of 70,000": (*one_op("MEAN", np.full((1, 70_000), 32767, np.int16), Q(1), [1]), [32767]),
    "RELU on int32": (*one_op("ADD", np.int32([-1]), None, inputs=2, fused_activation_function="RELU"), [0]),
    "a coarse int16 TANH": (*one_op("TANH", np.int16([30_000]), Q(6), quantization=Q(2**-15)), [32767]),
}
PUT_RIGHT = {
    "int16 GREATER": (*one_op("GREATER", WORDS, Q(0.1), np.int16([0]), dtype="bool"), [False, True, True]),
    "small quotients": (*one_op("DIV", np.int8([100]), Q(0.05), inputs=2, quantization=Q(500)), [0]),
    "DEQUANTIZE per channel": (
        *one_op("DEQUANTIZE", BYTES, Q([1, 2, 3], 0, 1), dtype="float32"),
        [0, 2, 300],
    ),
}


@pytest.mark.parametrize(("model", "runs"), REFUSED.values(), ids=REFUSED)
def test_what_tflm_refuses(model, runs):
    assert verdicts(model) == {"refuses"}
    with pytest.raises(RuntimeError):
        oracles.tflm(model, runs)


@pytest.mark.parametrize(("model", "runs"), ABORTED.values(), ids=ABORTED)
def test_what_aborts_tflm(model, runs):
    assert verdicts(model) == {"aborts"}
    assert aborts_tflm(model, runs)


@pytest.mark.parametrize(("model", "runs", "right"), KEPT.values(), ids=KEPT)
def test_a_defined_but_wrong_answer_is_kept_and_reported(model, runs, right):
    assert verdicts(model) == {"wrong"}
    assert answer(reference, model, runs) == answer(oracles.tflm, model, runs) != right


@pytest.mark.parametrize(("model", "runs", "right"), PUT_RIGHT.values(), ids=PUT_RIGHT)
def test_garbage_is_put_right_and_reported(model, runs, right):
    assert verdicts(model) == {"wrong"}
    assert answer(reference, model, runs) == right != answer(oracles.tflm, model, runs)


def answer(engine, model, runs):
    return engine(model, runs)[0][0].ravel().tolist()


@pytest.mark.parametrize(
    ("model", "runs"),
    [
        one_op("SOFTMAX", np.zeros((1, 511), np.int8), Q(0.1), **SHARES),
        one_op("CUMSUM", np.full(32, -128, np.int8), Q(1), 0),
        one_op("RELU6", BYTES, Q(0.1)),
        one_op("DIV", np.int8([1]), Q(0.05), inputs=2, quantization=Q(0.01)),
    ],
    ids=["SOFTMAX", "CUMSUM", "RELU6", "DIV"],
)
def test_just_inside_the_limits_there_is_no_finding(model, runs):
    assert not verdicts(model)
    assert answer(reference, model, runs) == answer(oracles.tflm, model, runs)


def test_the_older_version_has_findings_of_its_own():
    to_bool, _ = one_op("CAST", BYTES, None, dtype="bool")
    five_axes, _ = one_op("MEAN", np.ones((2,) * 5, np.float32), None, list(range(5)))
    assert [verdicts(model) for model in (to_bool, five_axes)] == [set(), set()]
    assert [verdicts(model, arithmetic="tflm-legacy") for model in (to_bool, five_axes)] == [
        {"refuses"},
        {"aborts"},
    ]
