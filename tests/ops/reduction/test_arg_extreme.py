import numpy as np
import pytest

import midge
from midge import GraphBuilder
from tests.support import layers, oracles
from tests.support.harness import Case, every_case

KINDS = ("ARG_MAX", "ARG_MIN")


def positions(dtype, result="int32", judge=oracles.tflm):
    def build(b, rng):
        given = None if dtype in ("int32", "bool") else layers.quantization(rng, dtype)
        x = b.input((2, 300, 21), dtype, given)
        return [
            b.op(kind, [x, b.constant(axis, result)], dtype=result, output_type=result.upper())
            for kind, axis in zip(KINDS * 2, (1, -1, 2, 0), strict=True)
        ]

    return Case(f"{dtype}-{result}", build, judge)


def special_floats():
    values = np.array([np.nan, -np.inf, np.inf, -0.0, 0.0, -1], np.float32)
    rows = np.stack(np.meshgrid(values, values, values), axis=-1)

    def build(b, rng):
        x = b.input(rows.shape)
        return [b.op(kind, [x, 3], dtype="int32", output_type="INT32") for kind in KINDS]

    return Case("special-floats", build, inputs=lambda rng: [[rows]])


def run_time_axis(b, rng):
    return b.op(
        "ARG_MAX",
        [b.input((4, 4, 5)), b.input((1,), "int32")],
        shape=(4, 5),
        dtype="int32",
        output_type="INT32",
    )


def with_axes(*axes):
    return lambda rng: [[rng.normal(size=(4, 4, 5)).astype(np.float32), np.int32([axis])] for axis in axes]


CASES = [
    positions("float32"),
    positions("int8"),
    *(positions(dtype, "int64", oracles.litert) for dtype in ("uint8", "int32", "bool")),
    positions(
        "int16",
        judge=oracles.formula(
            lambda x: [np.int32(r) for r in (x.argmax(1), x.argmin(2), x.argmax(2), x.argmin(0))]
        ),
    ),
    special_floats(),
    Case("run-time-axis", run_time_axis, inputs=with_axes(0, 1, -2)),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def test_a_run_time_axis_must_fit_the_output():
    (inputs,) = with_axes(2)(np.random.default_rng(0))
    with pytest.raises(midge.RunError, match=r"\(ARG_MAX\) was given axis 2"):
        midge.load(CASES[-1].model()).run(*inputs)


def test_an_empty_axis_is_refused():
    b = GraphBuilder()
    with pytest.raises(midge.ModelError, match="nothing to choose from"):
        b.op("ARG_MIN", [b.input((2, 0)), 1], dtype="int32")
