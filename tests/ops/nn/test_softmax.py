import numpy as np

from midge import Quantization
from tests.support import layers, oracles
from tests.support.harness import Case, every_case


def softmax(shape, dtype="int8", scale=None, beta=1.0, result=None, **more):
    def build(b, rng):
        return layers.softmax(b, b.input(shape, dtype, scale and Quantization(scale, 0)), result, beta)

    return Case(f"{dtype}-{result}-{shape}-scale={scale}-beta={beta}", build, **more)


def uniform(shape, share, dtype=np.int8, **options):
    """TFLM aborts or overflows on these. The answer is that every class gets the same share."""
    judge = oracles.formula(lambda x: np.full(shape, share, dtype))
    return softmax(shape, judge=judge, **options)


def equal_logits(shape, dtype=np.int8):
    return lambda rng: [[np.full(shape, 3, dtype)]]


def log_softmax(dtype, scales, top=None, judge=oracles.tflm):
    def build(b, rng):
        inputs = [
            b.input(shape, dtype, scale and Quantization(scale, 5))
            for scale in scales
            for shape in ((400, 7), (9, 900))
        ]
        return [b.op("LOG_SOFTMAX", [x], quantization=top and Quantization(1 / 16, top)) for x in inputs]

    return Case(f"LOG_SOFTMAX-{dtype}", build, judge)


CASES = [
    log_softmax("float32", [None]),
    log_softmax("int8", (1e-4, 0.02, 0.11, 0.9, 20), 127),
    log_softmax("uint8", (0.02, 0.11), 255, oracles.litert),
    softmax((200, 10), "uint8", 0.06, judge=oracles.litert),
    *(softmax((200, 10), scale=scale) for scale in (1e-6, 0.004, 0.0625, 0.14, 1.0, 40.0)),
    softmax((3, 1), scale=0.1),
    softmax((2, 3, 4, 2), scale=0.1, beta=0.37),
    softmax((511,), scale=0.1),
    softmax((50, 21), scale=0.08, result="int16"),
    softmax(
        (4, 5000),
        scale=0.08,
        result="int16",
        inputs=lambda rng: [[rng.integers(-128, 128, (4, 5000), np.int8)]],
    ),
    *(softmax((300, 12), "int16", scale) for scale in (2e-5, 1.5e-4, 0.003)),
    softmax((2, 700), "int16", 1e-4, beta=2.0),
    softmax((40, 10), "float32"),
    softmax((2, 3, 130), "float32", beta=11.0),
    softmax((1,), "float32", beta=0.0),
    uniform((1, 1024), -128, scale=0.1, inputs=equal_logits((1, 1024))),
    uniform((1, 9000), -128, scale=0.1, inputs=equal_logits((1, 9000))),
    uniform((1, 8192), -32760, np.int16, scale=0.1, result="int16", inputs=equal_logits((1, 8192))),
    uniform((5, 4), -64, scale=1e-9),
    uniform((5, 4), -64, scale=0.1, beta=0.0),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
