import numpy as np
import pytest

from tests.support import oracles
from tests.support.harness import Case, every_case, every_engine
from tests.support.moves import assert_fails, assert_refused, built, every_refusal


def suppress(b, count, most, overlap=0.3, least=0.1, sigma=None, asked=None):
    inputs = [b.input((count, 4)), b.input((count,)), most if asked is None else asked, overlap, least]
    outputs = [b.tensor((most,), "int32"), *[b.tensor((most,))] * (sigma is not None), b.tensor((), "int32")]
    b.add_op(
        f"NON_MAX_SUPPRESSION_V{4 if sigma is None else 5}", inputs + [sigma] * (sigma is not None), outputs
    )
    return outputs


def case(count, *settings, **more):
    """Either pair of opposite corners may come first."""

    def inputs(rng):
        return [[rng.random((count, 4), np.float32), rng.random(count, np.float32)] for _ in range(6)]

    return Case(
        f"{count}-{settings}-{more}",
        lambda b, rng: suppress(b, count, *settings, **more),
        oracles.litert,
        inputs,
    )


CASES = [
    case(60, 10),
    case(25, 40, 0.1, 0.5),
    case(12, 5, 0.5, 2.0),
    case(60, 20, sigma=0.0),
    case(60, 30, 1.0, 0.2, sigma=0.25),
    case(40, 40, 0.4, -np.inf, sigma=0.5),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize(
    ("boxes", "scores", "picked"),
    [
        ([[i, 0, i + 1, 1] for i in range(4)], [1, 1, 1, 1], [0, 1, 2, 3]),  # LiteRT's heap has its own order
        ([[0, 0, 0, 0]] * 4, [1, 2, 3, 4], [3, 2, 1, 0]),  # LiteRT picks a box of no area again and again
        ([[0, 0, 1, 1], [0, 0, 1, 2], [5, 5, 6, 6], [7, 7, 8, 8]], [3, 2, 0.5, np.nan], [0]),
    ],
    ids=["equal scores", "no area", "at both thresholds"],
)
@every_engine
def test_edge_cases(boxes, scores, picked, engine):
    model = built(lambda b, feed: suppress(b, 4, 4, 0.5, 0.5))
    ((indices, found),) = engine(model, [[np.float32(boxes), np.float32(scores)]])
    assert (indices.tolist(), found) == (picked + [0] * (4 - len(picked)), len(picked))


@every_engine
def test_settings_that_come_at_run_time_are_checked(engine):
    def make(b, feed):
        return suppress(b, 4, 2, asked=b.input((), "int32"), sigma=b.input(()))

    assert_fails(engine, make, "NON_MAX_SUPPRESSION_V5", [3, 0.5], [2, -0.5])


@every_refusal({"negative sigma": lambda b, feed: suppress(b, 4, 2, sigma=-1.0)})
def test_refuses(make, message):
    assert_refused(make, message)
