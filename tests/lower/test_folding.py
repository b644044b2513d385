import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from midge.compiler import compile_program
from midge.export.generate import generate
from midge.steps import Conv, walk
from midge.targets.host import runnable_targets
from tests.support import oracles
from tests.support.engines import prepared
from tests.support.harness import Case, every_case


def flattened(b, x):
    """As Keras flattens a tensor with an open batch."""
    batch = b.op(
        "STRIDED_SLICE", [b.op("SHAPE", [x], dtype="int32", out_type=2), [0], [1], [1]], shrink_axis_mask=1
    )
    return b.op(
        "RESHAPE", [x, b.op("PACK", [batch, -1], values_count=2)], shape=(x.shape[0], x.size // x.shape[0])
    )


def transposed_weights(b, rng):
    weights = b.op("TRANSPOSE", [b.constant(rng.normal(size=(40, 30)), "float32"), [1, 0]])
    return [b.op("FULLY_CONNECTED", [b.input((2, 40)), weights, None]), weights]


def narrow_weights(dtype):
    def build(b, rng):
        quantization = Quantization(0.01, 3) if dtype == "int8" else None
        stored = b.constant(rng.integers(-99, 99, (32, 64)), dtype, quantization)
        weights = b.op("DEQUANTIZE", [stored], dtype="float32")
        return b.op("FULLY_CONNECTED", [b.input((2, 64)), weights, None])

    return Case(f"{dtype}-weights", build, oracles.litert)


FLATTEN = Case("flatten", lambda b, rng: flattened(b, b.input((2, 3, 4))))
TRANSPOSED = Case("transposed-weights", transposed_weights)
NARROW = [narrow_weights("float16"), narrow_weights("int8")]
CASES = [FLATTEN, TRANSPOSED, *NARROW]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def kinds(program):
    return [step.origin.kind for step in walk(program.body) if step.origin]


def test_a_computed_shape_leaves_no_steps():
    assert prepared(FLATTEN.model()).body == []


def test_weights_are_transposed_at_load():
    assert kinds(prepared(TRANSPOSED.model())) == ["FULLY_CONNECTED"]


@pytest.mark.parametrize("case", NARROW, ids=lambda case: case.name)
def test_weights_are_widened_on_the_desktop_alone(case):
    program = prepared(case.model())
    (layer,) = compile_program(program, runnable_targets()[0]).program.body
    assert isinstance(layer, Conv) and layer.weights.constant is not None
    (layer,) = generate(program).compiled.program.body
    assert layer.widening and layer.weights.dtype.size < 4


def test_a_result_larger_than_its_inputs_is_left_for_run_time():
    b = GraphBuilder()
    program = prepared(b.build(b.op("PAD", [[1.0], [[0, 10_000]]])))
    assert kinds(program) == ["PAD"]
    assert kinds(compile_program(program, runnable_targets()[0]).program) == ["PAD"]


def test_copies_of_one_constant_stop_folding():
    b = GraphBuilder()
    weights = b.constant(np.zeros((300, 300), np.int8))
    program = prepared(b.build([b.op("TRANSPOSE", [weights, [1, 0]]) for _ in range(50)]))
    assert 40 < len(kinds(program)) < 50


def test_an_op_with_state_is_not_folded():
    b = GraphBuilder()
    delayed = b.op("CUSTOM:SignalDelay", [np.array([1, 2], np.int16)], delay_length=2)
    model = midge.load(b.build(delayed), engine="reference")
    assert [model.run().tolist() for _ in range(2)] == [[0, 0], [1, 2]]
