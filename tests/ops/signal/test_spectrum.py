import numpy as np

from tests.support import oracles
from tests.support.elementwise import SPECIAL_FLOATS
from tests.support.harness import Case, every_case
from tests.support.moves import assert_refused, every_refusal


def transform(b, shape, lengths):
    return b.op("RFFT2D", [b.input(shape), lengths], dtype="complex64")


def parts(b, z):
    """As one tensor, so that a part that is all rounding error is held to the tolerance of the whole."""
    taken = [b.op(kind, [z], dtype="float32") for kind in ("REAL", "IMAG", "COMPLEX_ABS")]
    return b.op("PACK", taken, values_count=3)


def case(shape, lengths, judge=oracles.litert):
    return Case(f"{shape}-{lengths}", lambda b, rng: parts(b, transform(b, shape, lengths)), judge)


def by_numpy(shape, lengths):
    def judge(x):
        z = np.fft.rfft2(x.astype(float), lengths)
        return np.float32([z.real, z.imag, abs(z)])

    return case(shape, lengths, oracles.formula(judge))


def moved(b, rng):
    z = b.op("RESHAPE", [transform(b, (6, 1, 16), [1, 16]), [6, 9]])
    return parts(b, b.op("TRANSPOSE", [b.op("GATHER", [z, [4, 0, 1]]), [1, 0]]))


EXTREMES = np.array([complex(a, b) for a in SPECIAL_FLOATS[3:] / 2 for b in (0, 1e-30, -1e38)], np.complex64)
CASES = [
    case((2, 3, 1, 512), [1, 512]),
    case((3, 1, 100), [1, 128]),
    case((2, 8, 16), [8, 16]),
    case((2, 5, 20), [8, 8]),
    case((9, 3), [4, 4]),
    case((3, 2, 2), [2, 2]),
    by_numpy((2, 32, 3), [32, 1]),
    Case(
        "moved",
        moved,
        oracles.formula(
            lambda x: (lambda z: np.float32([z.real, z.imag, abs(z)]))(np.fft.rfft(x[[4, 0, 1], 0]).T)
        ),
    ),
    Case(
        "magnitudes that squares would lose",
        lambda b, rng: b.op(
            "DIV",
            [b.op("COMPLEX_ABS", [EXTREMES], dtype="float32"), np.maximum(abs(EXTREMES), np.float32(1e-30))],
        ),
        oracles.litert,
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_refusal(
    {
        "powers of two": lambda b, feed: parts(b, transform(b, (1, 400), [1, 400])),
        "two lengths": lambda b, feed: parts(b, transform(b, (8,), [8])),
        "is complex64. Take it apart": lambda b, feed: transform(b, (1, 8), [1, 8]),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
