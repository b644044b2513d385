import numpy as np

from midge.dtypes import TENSOR_TYPES
from tests.support import oracles
from tests.support.harness import Case, every_case, random_values

TFLM_TYPES = ("float32", "int8", "int16", "int32", "uint32", "bool")
OTHER_TYPES = ("uint8", "uint16", "int64", "float64")


def cast(name, sources, targets, judge):
    def build(b, rng):
        inputs = [b.input((70,), source) for source in sources]
        return [b.op("CAST", [x], dtype=target) for x in inputs for target in targets]

    def values(rng, source):
        if source.startswith("float"):  # these fit every type
            return np.append(rng.uniform(0, 127, 67), [0, -0.9, 0.3]).astype(source)
        return random_values(rng, (70,), TENSOR_TYPES[source])

    return Case(f"CAST-{name}", build, judge, lambda rng: [[values(rng, s) for s in sources]], exact=True)


def floats_that_do_not_fit(targets, judge, more=()):
    ends = np.float32([sign * 2**bits for bits in (7, 8, 15, 16, 31, 32, 63) for sign in (1, -1)])
    near = [
        ends,
        ends - 1,
        ends - 0.5,
        np.nextafter(ends, 0),
        np.float32([np.inf, -np.inf, 200.7, -1.9, *more]),
    ]
    values = np.concatenate(near)

    def build(b, rng):
        x = b.input(values.shape)
        return [b.op("CAST", [x], dtype=target) for target in targets]

    return Case(f"CAST-out-of-range-{judge.__name__}", build, judge, lambda rng: [[values]])


CASES = [
    cast("tflm", TFLM_TYPES, TFLM_TYPES, oracles.tflm),
    cast("from-others", (*OTHER_TYPES, "float16"), ("float32", "int32", "bool"), oracles.litert),
    cast("to-others", ("float32", "int32"), OTHER_TYPES, oracles.litert),
    floats_that_do_not_fit(TFLM_TYPES[1:], oracles.tflm, [np.nan]),
    floats_that_do_not_fit(OTHER_TYPES[:3], oracles.litert),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
