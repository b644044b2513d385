from tests.support import layers, oracles
from tests.support.elementwise import on_every_value, on_pairs, plain_rows, random_rows
from tests.support.harness import Case, every_case


def leaky_rows(dtype):
    return [
        row for alpha in (0.2, -0.37, 0, 1.9) for row in random_rows("LEAKY_RELU", dtype, 1, 2, alpha=alpha)
    ]


def prelu(dtype, slopes):
    def build(b, rng):
        return [
            b.op(
                "PRELU",
                [
                    layers.feed(b, rng, (2, 5, 7, 20), dtype),
                    b.input(shape, slopes, layers.quantization(rng, slopes, 0.004)),
                ],
                quantization=layers.quantization(rng, dtype),
            )
            for shape in ((1, 1, 20), (5, 7, 1))
        ]

    return Case(f"PRELU-broadcast-{dtype}", build, exact=True)


def gelu_rows(dtype):
    return [row for flag in (False, True) for row in random_rows("GELU", dtype, 1, 3, 0.6, approximate=flag)]


SAME_SCALE = [(kind, (0.04, -30), (0.04, -30), {}) for kind in ("RELU", "RELU6")]
HARD_SWISH_SCALES = [
    ("HARD_SWISH", (scale, 9), (scale * 0.7, 20), {}) for scale in (1e-3, 0.011, 0.02, 0.4, 30)
]

CASES = [
    on_every_value("RELU", "int8", random_rows("RELU RELU6", "int8", 1, 4) + SAME_SCALE),
    on_every_value("RELU", "int16", random_rows("RELU RELU6", "int16", 1, 4)),
    on_every_value("RELU", "uint8", random_rows("RELU RELU6", "uint8", 1, 3), oracles.litert),
    *(
        on_every_value(
            "bounded", dtype, random_rows("RELU_N1_TO_1 RELU_0_TO_1", dtype, 1, 3, 0.2), oracles.litert
        )
        for dtype in ("int8", "uint8")
    ),
    on_every_value("LEAKY_RELU", "int8", leaky_rows("int8")),
    on_every_value("LEAKY_RELU", "int16", leaky_rows("int16")),
    on_every_value(
        "LEAKY_RELU", "uint8", random_rows("LEAKY_RELU", "uint8", 1, 3, alpha=0.2), oracles.litert
    ),
    on_pairs("PRELU", "float32", plain_rows("PRELU", 2), exact=True),
    on_pairs("PRELU", "int8", random_rows("PRELU", "int8", 2, 2)),
    on_pairs("PRELU", "uint8", random_rows("PRELU", "uint8", 2, 2), oracles.litert),
    prelu("float32", "float32"),
    prelu("int8", "int8"),
    prelu("int16", "int8"),
    on_every_value("ELU", "int8", random_rows("ELU", "int8", 1, 8, 0.3)),
    on_every_value("HARD_SWISH", "int8", random_rows("HARD_SWISH", "int8", 1, 8) + HARD_SWISH_SCALES),
    on_every_value("HARD_SWISH", "uint8", random_rows("HARD_SWISH", "uint8", 1, 4), oracles.litert),
    *(
        on_every_value("GELU", dtype, gelu_rows(dtype), oracles.litert)
        for dtype in ("int8", "uint8", "int16")
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
