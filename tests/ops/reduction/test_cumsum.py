import itertools

import numpy as np
import pytest

import midge
from midge import Quantization
from tests.support.harness import Case, every_case, every_engine
from tests.support.oracles import litert, tflm


def cumsum(dtype, shape, axis, exclusive=False, reverse=False, zero_point=10, judge=None):
    def build(b, rng):
        source, result = (
            (Quantization(0.1, zero_point), Quantization(1.7, -3)) if dtype == "int8" else (None, None)
        )
        x = b.input(shape, dtype, source)
        return b.op("CUMSUM", [x, axis], quantization=result, exclusive=exclusive, reverse=reverse)

    judge = judge or (tflm if dtype in ("int8", "float32") else litert)
    return Case(f"{dtype}-{shape}-{axis}-{exclusive}-{reverse}-{zero_point}", build, judge)


def with_run_time_axis(b, rng):
    return b.op(
        "CUMSUM", [b.input((3, 4, 5), "int8", Quantization(0.1, 2)), b.input((), "int32")], reverse=True
    )


def with_each_axis(rng):
    return [[rng.integers(-30, 30, (3, 4, 5), np.int8), np.array(axis, np.int32)] for axis in range(-3, 3)]


def then_quantize(b, rng):
    sums = b.op("CUMSUM", [b.input((3, 200)), 1])
    return [sums, b.op("QUANTIZE", [sums], dtype="int16", quantization=Quantization(0.004))]


FLAGS = (False, True)
CASES = [
    *(
        cumsum(dtype, *layout, exclusive, reverse)
        for dtype, layout, exclusive, reverse in itertools.product(
            ("float32", "int8", "int32", "int64"), (((3, 49), -1), ((2, 5, 37), 1)), FLAGS, FLAGS
        )
    ),
    *(cumsum("int8", (40,), 0, zero_point=zero_point) for zero_point in (0, -128)),
    cumsum("int8", (4, 1), 1, exclusive=True),
    cumsum("float32", (6, 2), 0),
    cumsum("float32", (2, 0), 1, judge=litert),
    Case("run-time-axis", with_run_time_axis, inputs=with_each_axis),
    Case("then-QUANTIZE", then_quantize, exact=True),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
@pytest.mark.parametrize("axis", [3, -4])
def test_a_run_time_axis_out_of_range_is_refused(engine, axis):
    with pytest.raises(midge.RunError, match=r"op 0 \(CUMSUM\) was given an axis out of range"):
        engine(
            Case("", with_run_time_axis).model(), [[np.zeros((3, 4, 5), np.int8), np.array(axis, np.int32)]]
        )
