import numpy as np
import pytest

import midge
from midge import Quantization
from midge.export.generate import generate
from tests.support import layers, oracles
from tests.support.engines import prepared
from tests.support.harness import Case, every_case, every_engine, random_values


def lstm(b, rng, shape, units, dtype="int8", weights=None, cell_exponent=-12, **options):
    options = {"fused_activation_function": "TANH", "time_major": False} | options
    is_float, weights = dtype == "float32", weights or ("float32" if dtype == "float32" else "int8")
    most = 2 ** (np.dtype(dtype).itemsize * 8 - 1)
    x = b.input(shape, dtype, None if is_float else Quantization(2.3 / most, 11 * (dtype == "int8")))

    def matrix(depth):
        if weights == "float32":
            return b.constant(rng.normal(0, depth**-0.5, (units, depth)), "float32")
        scale = rng.uniform(0.01, 0.03) / depth**0.5
        return b.constant(rng.integers(-127, 128, (units, depth)), "int8", Quantization(scale))

    def bias(gate):
        values = rng.normal(0.5, 0.5, units)
        if is_float:
            return b.constant(values, "float32")
        scale = x.quantization.scales[0] * gate.quantization.scales[0]
        return b.constant(
            (values / scale).round(), "int32" if dtype == "int8" else "int64", Quantization(scale)
        )

    def state(kind, quantization):
        tensor = b.tensor(
            (shape[int(options["time_major"])], units), kind, None if is_float else quantization
        )
        tensor.is_variable = True
        return tensor

    gates = [matrix(depth) for depth in (shape[2], units) for _ in range(4)]
    hidden = state(dtype, Quantization(0.93 / most, -7 * (dtype == "int8")))
    cell = state(dtype if is_float else "int16", Quantization(2.0**cell_exponent))
    inputs = [x, *gates, *[None] * 3, *map(bias, gates[:4]), None, None, hidden, cell, *[None] * 4]
    return b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, quantization=hidden.quantization, **options)


def case(*args, judge=oracles.tflm, **options):
    return Case(f"{args}-{options}", lambda b, rng: lstm(b, rng, *args, **options), judge)


CASES = [
    case((1, 3, 4), 5),
    case((2, 5, 7), 19, cell_exponent=-11, cell_clip=0.7),
    case((5, 2, 7), 6, cell_exponent=-15, time_major=True),
    case((2, 1, 4), 40),
    case((2, 100, 3), 20),
    case((2, 6, 9), 21, "int16", cell_exponent=-10, cell_clip=10.0),
    case((2, 6, 9), 21, "float32", cell_clip=0.7),
    case((90, 2, 3), 8, "float32", time_major=True),
    case((2, 4, 3), 5, "float32", fused_activation_function="RELU", judge=oracles.litert),
    case((2, 3, 8), 5, "float32", "int8", judge=oracles.litert),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def over(length):
    return Case("one network", lambda b, rng: lstm(b, rng, (1, length, 4), 5)).model()


@every_engine
def test_three_single_steps_equal_one_run_of_three(engine):
    x = random_values(np.random.default_rng(0), (1, 3, 4), midge.dtypes.INT8)
    steps = [output for (output,) in engine(over(1), [[x[:, [time]]] for time in range(3)])]
    np.testing.assert_array_equal(np.concatenate(steps, axis=1), oracles.tflm(over(3), [[x]])[0][0])


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_state_lasts_until_a_reset(engine):
    model, x = midge.load(over(3), engine=engine), np.full((1, 3, 4), 50, np.int8)
    first, second = model.run(x), model.run(x)
    model.reset()
    assert first.tolist() == model.run(x).tolist() != second.tolist()


def test_code_does_not_grow_with_the_time_steps():
    short, long = (generate(prepared(over(length))).files["model.c"].count("\n") for length in (10, 100))
    assert short == long


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda op: op.inputs.__setitem__(9, op.inputs[12]), "has peepholes"),
        (lambda op: op.inputs.__setitem__(1, None), "has no input gate"),
        (lambda op: op.inputs.__setitem__(6, op.inputs[1]), r"needs shape \[5, 5\] for its forget gate's"),
        (lambda op: op.inputs.__setitem__(14, None), "lacks its cell gate's bias"),
        (lambda op: op.options.update(fused_activation_function="RELU"), "activation RELU"),
        (lambda op: op.options.update(time_major=True), "needs 15 elements for its hidden state"),
        (lambda op: setattr(op.inputs[19], "quantization", Quantization(0)), "scale out of range"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(midge.ModelError, match=message):
        midge.load(layers.with_last_op(over(3), change))
