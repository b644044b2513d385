import itertools

from midge import Quantization
from tests.support import layers, oracles
from tests.support.harness import Case, every_case

WINDOWS = [
    ((1, 8, 7, 8), {"size": (3, 3), "stride": 2}),
    ((2, 7, 8, 3), {"size": (2, 2), "stride": (1, 3), "padding": "VALID", "activation": "RELU"}),
    ((1, 25, 5, 70), {"size": (25, 5), "padding": "VALID"}),
    ((1, 3, 2, 1), {"size": (7, 6), "activation": "RELU6"}),
    ((1, 1, 9, 300), {"size": (1, 4), "stride": 2}),
]


def pool(kind, dtype, shape, options, judge=oracles.tflm):
    def build(b, rng):
        return layers.pool(b, layers.feed(b, rng, shape, dtype), kind, **options)

    return Case(f"{kind}-{dtype}-{shape}", build, judge, exact=True)


def unequal_scales(b, rng):
    x = b.input((1, 4, 4, 3), "int8", Quantization(0.1, 3))
    return b.op("AVERAGE_POOL_2D", [x], quantization=Quantization(0.2, 0), filter_height=2, filter_width=2)


KINDS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")

CASES = [
    *(
        pool(kind, dtype, *window)
        for kind, dtype, window in itertools.product(KINDS, ("int8", "int16", "float32"), WINDOWS)
    ),
    *(pool(kind, "uint8", *window, oracles.litert) for kind, window in itertools.product(KINDS, WINDOWS[:2])),
    *(pool("L2_POOL_2D", "float32", *window) for window in WINDOWS[:3]),
    Case("unequal-scales", unequal_scales, oracles.litert),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
