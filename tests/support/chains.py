"""Random layers with the steps that a desktop kernel may fuse with them."""

from midge import Quantization
from tests.support import layers
from tests.support.networks import pick


def random_chain(b, rng):
    rows, columns = (pick(rng, [1, *rng.integers(2, 12, 3), *rng.integers(12, 60, 2)]) for _ in "yx")
    x = layers.feed(b, rng, (pick(rng, [1, 1, 2]), int(rows), int(columns), _channels(rng)))
    for _ in range(rng.integers(1, 3)):
        for lead in (_pointwise, _table):
            x = lead(b, rng, x) if rng.random() < 0.4 else x
        x = _layer(b, rng, x)
        for follow in (_pool, _table, _pointwise, _binary, _binary, _table):
            x = follow(b, rng, x) if rng.random() < 0.45 else x
    return x


def _channels(rng):
    return int(pick(rng, [8, 16, 24, 64, 96, *rng.integers(1, 150, 3)]))


def _layer(b, rng, x):
    options = {
        "size": tuple(min(pick(rng, [1, 2, 3, 3, 5]), extent) for extent in x.shape[1:3]),
        "stride": pick(rng, [1, 1, 2]),
        "padding": pick(rng, ["SAME", "SAME", "VALID"]),
        "activation": pick(rng, ["NONE", "RELU", "RELU6"]),
    }
    if rng.random() < 0.5:
        return layers.depthwise(b, rng, x, pick(rng, [1, 1, 1, 2]), **options)
    return layers.conv(b, rng, x, _channels(rng), **options)


def _pool(b, rng, x):
    size = tuple(min(pick(rng, [1, 2, 2, 3]), extent) for extent in x.shape[1:3])
    return layers.pool(b, x, "MAX_POOL_2D", size, size, pick(rng, ["SAME", "VALID"]))


def _table(b, rng, x):
    return b.op("TANH", [x], quantization=Quantization(2**-7, 0))


def _pointwise(b, rng, x):
    return layers.conv(b, rng, x, _channels(rng), (1, 1), activation=pick(rng, ["NONE", "RELU"]))


def _binary(b, rng, x):
    operands = [x, pick(rng, [x, None, None]) or layers.feed(b, rng, x.shape)]
    return layers.binary(b, rng, pick(rng, ["ADD", "SUB", "MUL"]), *operands[:: pick(rng, [1, -1])])
