"""Models with state are calibrated with it."""

import numpy as np
import pytest

import midge
from tests.support import needs
from tests.support.floats import assert_stock_runtimes_run, dense, normal, relative_error, samples_for
from tests.support.sketches import model_of

STEADY = {"input0": 1 + normal(200, 1, 4, scale=0.5)}  # which a leaky sum brings to 10


def leaky_sum(b, state):
    return b.op("ADD", [b.op("MUL", [state, 0.9]), b.input((1, 4), name="input0")])


def with_variable(b):
    start = b.subgraph()
    handles = [
        each.op("VAR_HANDLE", [], shape=(), dtype="resource", shared_name="leaky/sum") for each in (b, start)
    ]
    start.add_op("ASSIGN_VARIABLE", [handles[1], np.full((1, 4), 2, np.float32)], [])
    b.add_op("CALL_ONCE", [], [], init_subgraph_index=start.finish([]))
    total = leaky_sum(b, b.op("READ_VARIABLE", handles[:1], shape=(1, 4), dtype="float32"))
    b.add_op("ASSIGN_VARIABLE", [handles[0], total], [])
    return dense(b, total, 3)


def with_feedback(b):
    total = leaky_sum(b, b.input((1, 4), name="before"))
    return {"result": dense(b, total, 3), "after": total}


def svdf(b):
    state = b.tensor((1, 8 * 5))
    state.is_variable = True
    return b.op(
        "SVDF",
        [b.input((1, 4)), normal(8, 4), normal(8, 5), normal(4), state],
        rank=2,
        fused_activation_function="RELU",
        shape=(1, 4),
    )


@pytest.mark.parametrize("sketch", [with_variable, svdf])
def test_a_stream_is_calibrated_as_its_state_grows(sketch):
    model = model_of(sketch)
    result = midge.quantize(model, STEADY, stream=True, task="regression", max_loss=3)
    assert not result.float_ops
    assert relative_error(model, result.content, STEADY) < 0.05
    assert_stock_runtimes_run(result.content, STEADY)


def test_the_user_says_whether_samples_of_one_run_are_a_stream():
    model = model_of(with_variable)
    with pytest.raises(midge.InputError, match=r"Give --stream .* or --no-stream"):
        midge.quantize(model, STEADY)
    apart = midge.quantize(model, STEADY, stream=False)
    assert relative_error(model, apart.content, STEADY) > 0.3  # its ranges are those of one step


def test_long_samples_need_no_telling():
    model, long = model_of(with_variable), STEADY["input0"].reshape(4, 50, 4)
    result = midge.quantize(
        model, long, preprocessing=midge.Preprocessing(stride=1), task="regression", max_loss=3
    )
    assert (result.searched.runs, result.held_out.runs) == (160, 40)
    assert relative_error(model, result.content, STEADY) < 0.05


def test_state_that_is_fed_back_has_one_scale_at_both_ends():
    options = {"stream": True, "task": "regression", "max_loss": 3}
    check = midge.quantize(model_of(with_feedback), STEADY, feedback={"before": "after"}, **options).check
    before, after = check.inputs[0], check.outputs[1]
    assert (before.dtype, before.quantization) == (after.dtype, after.quantization)
    assert 10 < before.dequantize(np.iinfo(before.dtype).max) < 25


@pytest.mark.parametrize(
    ("feedback", "message"), [({"before": "result"}, "cannot feed the input"), ({"x": 1}, "has no input 'x'")]
)
def test_feedback_must_join_like_ports(feedback, message):
    with pytest.raises(midge.InputError, match=message):
        midge.quantize(model_of(with_feedback), STEADY, feedback=feedback)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["converted/gru_f32", "converted/tcn_f32", "models/tflm/trained_lstm"])
def test_recurrent_and_causal_models_keep_their_answers(name):
    model = needs.corpus(f"{name}.tflite")
    digits = np.load(needs.corpus("datasets/digits_calibration.npz"))
    data = {"x": digits["x"][:100], "y": digits["y"][:100]}
    result = midge.quantize(model, data, preprocessing=midge.Preprocessing(range=(0, 1)), max_loss=3)
    assert result.held_out.agreement >= 0.9 and not result.float_ops and not result.needs_export
    assert_stock_runtimes_run(result.content, samples_for(model))
