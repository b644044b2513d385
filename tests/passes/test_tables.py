import numpy as np
import pytest

from midge import Quantization
from midge.passes import tabulate_chains
from tests.support import layers
from tests.support.engines import prepared
from tests.support.harness import Case, every_case


def island(b, rng, dtype="int8"):
    """Float ops between a DEQUANTIZE and a QUANTIZE, as a converter leaves them."""
    x = b.op("DEQUANTIZE", [layers.feed(b, rng, (3, 100), dtype)], dtype="float32")
    inner = b.op("NEG", [b.op("FLOOR", [x])])
    return inner, b.op("QUANTIZE", [inner], dtype="int8", quantization=Quantization(0.07, 3))


def swish(b, rng, x=None):
    x = layers.feed(b, rng, (3, 100)) if x is None else x
    gate = b.op("LOGISTIC", [x], quantization=Quantization(2**-8, -128))
    return gate, b.op("MUL", [x, gate], quantization=x.quantization)


def with_constant(b, rng, values):
    """x * relu6(x + values), as a hard swish is written out."""
    x = layers.feed(b, rng, (3, 100))
    shift = b.constant(np.array(values, np.int8), quantization=x.quantization)
    return layers.binary(b, rng, "MUL", x, layers.binary(b, rng, "ADD", x, shift, "RELU6"))


def gated_by_another(b, rng, shape):
    x = layers.feed(b, rng, (3, 100))
    return layers.binary(b, rng, "MUL", x, swish(b, rng, layers.feed(b, rng, shape))[1])


def shared_source(b, rng):
    x = layers.binary(b, rng, "ADD", layers.feed(b, rng, (3, 100)), layers.feed(b, rng, (3, 100)))
    return [x, swish(b, rng, x)[1]]


STEPS_LEFT = [
    (Case("swish", lambda b, rng: swish(b, rng)[1]), 1),
    (Case("swish twice", lambda b, rng: swish(b, rng, swish(b, rng)[1])[1]), 1),
    (Case("the gate is an output", lambda b, rng: list(swish(b, rng))), 2),
    (Case("the source is an output", shared_source), 2),
    (Case("one constant", lambda b, rng: with_constant(b, rng, [40])), 1),
    (Case("a constant for each column", lambda b, rng: with_constant(b, rng, range(100))), 2),
    (Case("two sources", lambda b, rng: gated_by_another(b, rng, (3, 100))), 2),
    (Case("a source that is broadcast", lambda b, rng: gated_by_another(b, rng, (100,))), 2),
    (Case("an island", lambda b, rng: island(b, rng)[1]), 1),
    (Case("an inner tensor is an output", lambda b, rng: list(island(b, rng))), 4),
    (Case("too many values for a table", lambda b, rng: island(b, rng, "int16")[1]), 4),
    (
        Case(
            "activations", lambda b, rng: b.op("RELU6", [b.op("LEAKY_RELU", [island(b, rng)[1]], alpha=0.3)])
        ),
        1,
    ),
]


@every_case([case for case, _ in STEPS_LEFT])
def test_a_chain_equals_tflm(case, engine):
    case.check(engine)


@pytest.mark.parametrize(("case", "count"), STEPS_LEFT, ids=lambda each: getattr(each, "name", None))
def test_a_chain_from_bytes_to_bytes_is_one_step(case, count):
    assert len(tabulate_chains(prepared(case.model())).body) == count
