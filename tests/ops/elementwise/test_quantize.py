import itertools

import numpy as np

from midge import Quantization
from midge.dtypes import TENSOR_TYPES
from tests.support import oracles
from tests.support.harness import Case, every_case, random_values
from tests.support.oracles import litert, tflm


def convert(
    kind, shape, source, source_quantization, result, result_quantization, judge=tflm, inputs=None, note=""
):
    def build(b, rng):
        return b.op(
            kind,
            [b.input(shape, source, source_quantization)],
            dtype=result,
            quantization=result_quantization,
        )

    described = [
        (q.scales[0], q.zero_points[0], len(q.scales), q.axis)
        for q in (source_quantization, result_quantization)
        if q
    ]
    return Case(f"{kind}-{source}-{result}-{shape}-{described}{note}", build, judge, inputs, exact=True)


def from_float(result, scale, zero_point, judge=tflm):
    """On every tie, and on the floats just beside it, one at a time among values far from any tie."""
    steps = np.arange(-300, 300) if result != "int16" else np.arange(-33000, 33000, 110)
    ties = ((steps + 0.5) * np.float32(scale)).astype(np.float32)
    near = np.concatenate([(ties.view(np.int32) + ulps).view(np.float32) for ulps in range(-3, 4)])

    def inputs(rng):
        x = (
            (rng.integers(-200, 200, (near.size, 65)) + rng.uniform(-0.4, 0.4, (near.size, 65))) * scale
        ).astype(np.float32)
        x[:, 7] = near
        return [[x]]

    return convert(
        "QUANTIZE", (near.size, 65), "float32", None, result, Quantization(scale, zero_point), judge, inputs
    )


def beyond_range(zero_point, dtype="int8"):
    """Undefined in TFLM. midge saturates, and takes NaN for zero."""
    values = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e10, -1e10, 7e6, -7e6, -1.3e7], np.float32)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    wanted = np.array([zero_point, *[high, low] * 4, low], dtype)
    judge = oracles.formula(lambda x: np.repeat(wanted, 64))
    output = Quantization(0.5, zero_point)
    return convert(
        "QUANTIZE", (640,), "float32", None, dtype, output, judge, lambda rng: [[np.repeat(values, 64)]]
    )


def per_channel(kind, dtype, axis):
    shape = (3, 5, 70)
    rng = np.random.default_rng(axis)
    zero_points = rng.integers(0, 100, shape[axis]) * (dtype != "int16")
    quantization = Quantization(rng.uniform(0.01, 0.1, shape[axis]), zero_points, axis)
    if kind == "QUANTIZE":
        return convert(kind, shape, "float32", None, dtype, quantization, litert)
    return convert(kind, shape, dtype, quantization, "float32", None, litert)


def by_formula(ratio, source_zero_point, result_zero_point, result):
    """Double rounding in Python's own integers, for the pairs that neither runtime takes."""
    fraction, shift = np.frexp(ratio)
    mantissa, left, right = int(fraction * 2**31 + 0.5), max(int(shift), 0), max(-int(shift), 0)

    def wrapped(value):
        return (value + 2**31) % 2**32 - 2**31

    def one(value):
        high = (wrapped((value - source_zero_point) << left) * mantissa + 2**30) >> 31
        rounded = (abs(high) + (1 << right >> 1) >> right) * (1 if high >= 0 else -1)
        return min(max(wrapped(rounded + result_zero_point), np.iinfo(result).min), np.iinfo(result).max)

    return oracles.formula(lambda x: np.array([one(value) for value in x.tolist()], result))


TFLM_PAIRS = [
    *itertools.product(["int8", "int16"], ["int8", "int16", "int32"]),
    ("int8", "uint8"),
    ("uint8", "int8"),
    ("int32", "int8"),
    ("int32", "int16"),
]
LITERT_PAIRS = [("uint8", "uint8"), ("uint8", "int16")]
ZERO_POINTS = {"int8": -7, "uint8": 140, "int16": 0, "int32": 0}


def requantize(source, result, ratio, zero_points=None):
    source_zero_point, result_zero_point = zero_points or (ZERO_POINTS[source], ZERO_POINTS[result] // 2)
    judge = tflm if (source, result) in TFLM_PAIRS else litert
    if (source, result) not in TFLM_PAIRS + LITERT_PAIRS:
        judge = by_formula(float(np.float32(ratio)), source_zero_point, result_zero_point, result)

    def inputs(rng):
        small = (np.arange(1000) - 500).astype(source)
        return [[small], [random_values(rng, 1000, TENSOR_TYPES[source])]]

    scales = Quantization(ratio, source_zero_point), Quantization(1, result_zero_point)
    return convert("QUANTIZE", (1000,), source, scales[0], result, scales[1], judge, inputs)


def every_half(kind, result, quantization, finite):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)] if finite else values
    return convert(kind, values.shape, "float16", None, result, quantization, litert, lambda rng: [[values]])


CASES = [
    from_float("int8", 1.0, 0),
    from_float("int8", 0.0123, -128),
    from_float("int8", 0.37, 55),
    from_float("int8", -0.37, 300),
    from_float("int16", 0.0007, 0),
    from_float("int16", -1.9999999, 77),
    from_float("uint8", 0.1, 128, litert),
    from_float("int4", 0.3, 1, litert),
    *(beyond_range(zero_point) for zero_point in (-5, 0, 5)),
    beyond_range(-9, "int16"),
    *(convert("QUANTIZE", shape, "float32", None, "int8", Quantization(0.05, 3)) for shape in ((), (5,))),
    convert("QUANTIZE", (2, 0), "float32", None, "int8", Quantization(0.05, 3), litert),
    *(
        every_half("QUANTIZE", dtype, Quantization(0.3, ZERO_POINTS[dtype]), True)
        for dtype in ("int8", "uint8", "int16")
    ),
    *(
        per_channel("QUANTIZE", dtype, axis)
        for dtype, axis in (("int8", 0), ("int8", 2), ("uint8", 1), ("int16", 2))
    ),
    *(
        requantize(*pair, ratio)
        for pair in itertools.product(ZERO_POINTS, repeat=2)
        for ratio in (0.25, 0.0137, 1.0, 3.7)
    ),
    requantize("uint8", "int8", 1.0, (128, 0)),
    requantize("int8", "uint8", 1.0, (-128, 0)),
    requantize("int16", "int16", 0.7, (300, -41)),
    *(
        convert("DEQUANTIZE", (3, 333), dtype, Quantization(0.0123, ZERO_POINTS[dtype]), "float32", None)
        for dtype in ("int8", "uint8", "int16")
    ),
    convert("DEQUANTIZE", (999,), "int16", Quantization(3.3e-5, -321), "float32", None),
    per_channel("DEQUANTIZE", "int8", 1),
    every_half("DEQUANTIZE", "float32", None, False),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
