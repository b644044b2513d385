from dataclasses import replace

import numpy as np
import pytest

import midge
from midge import Quantization
from tests.support import layers, oracles
from tests.support.harness import Case, every_case, sample_inputs


def svdf(
    b, rng, dtype, state_type, batch=2, depth=9, units=5, rank=2, memory=7, bias=True, centre=0, **options
):
    x, filters = layers.feed(b, rng, (batch, depth), dtype), units * rank
    shapes = [(filters, depth), (filters, memory), (units,)]
    state = b.tensor((batch, filters * memory), state_type)
    state.is_variable = True
    if dtype == "float32":
        constants, output = [b.constant(rng.normal(0, 0.3, shape), dtype) for shape in shapes], None
    else:
        most = state.dtype.max // (1 if state_type == "int8" else 16)
        state.quantization = Quantization(rng.uniform(15, 20) / most, centre)
        scales = [rng.uniform(0.003, 0.005), rng.uniform(0.3, 0.5) / most]
        scales.append(scales[1] * state.quantization.scales[0])
        types, ranges = ["int8", state_type, "int32"], [127, most, most**2 // 4]
        constants = [
            b.constant(rng.integers(-limit, limit, shape), kind, Quantization(scale))
            for shape, kind, limit, scale in zip(shapes, types, ranges, scales, strict=True)
        ]
        output = Quantization(rng.uniform(0.1, 0.2), -9)
    inputs = [x, *constants[:2], constants[2] if bias else None, state]
    return b.op("SVDF", inputs, quantization=output, rank=rank, **options)


def case(*args, judge=oracles.tflm, **options):
    def build(b, rng):
        return svdf(b, rng, *args, **options)

    name = f"{args}-{options}"
    return Case(name, build, judge, inputs=lambda rng: sample_inputs(Case(name, build).model(), rng, count=9))


CASES = [
    case("float32", "float32", fused_activation_function="RELU"),
    case("float32", "float32", batch=1, rank=1, memory=1, bias=False, judge=oracles.litert),
    *(
        replace(
            case("float32", "float32", depth=1, rank=1, memory=1, fused_activation_function=activation),
            inputs=lambda rng: [[np.float32([[np.nan], [np.inf]])]],
        )
        for activation in ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
    ),
    case("int8", "int16", fused_activation_function="RELU"),
    case("int8", "int16", batch=1, depth=40, units=33, rank=1, memory=8),
    case("int8", "int8", rank=3, centre=40),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda op: op.options.update(rank=3), "has rank 3"),
        (lambda op: op.options.update(rank=0), "has rank 0"),
        (lambda op: op.options.update(rank=1), "10 units"),
        (lambda op: op.options.update(fused_activation_function="TANH"), "activation TANH"),
        (lambda op: setattr(op.inputs[0], "shape", (2, 8)), "do not fit its input"),
        (lambda op: setattr(op.inputs[4], "shape", (2, 8)), "needs 140 elements for its state"),
        (lambda op: op.inputs.__setitem__(4, op.inputs[1]), "needs a variable tensor"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(midge.ModelError, match=message):
        midge.load(layers.with_last_op(CASES[0].model(), change))
