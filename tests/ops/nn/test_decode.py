import numpy as np
import pytest

import midge
from midge import Quantization
from midge.dtypes import TENSOR_TYPES
from tests.support import compression, oracles
from tests.support.compression import header
from tests.support.engines import prepared
from tests.support.harness import Case, every_case, random_values

TYPES = ("float32", "int8", "int16", "int32", "int64", "bool")
SHAPE = (3, 7, 5)


def decode(name, *parts, judge=oracles.tflm):
    """Each part is the values, their quantization, and their stream and description."""

    def build(b, rng):
        b.input((1,))
        inputs = [np.frombuffer(data, np.uint8) for *_, encoded in parts for data in encoded]
        outputs = [b.tensor(values.shape, values.dtype, quantization) for values, quantization, _ in parts]
        b.add_op("CUSTOM:TFLM_DECODE", inputs, outputs)
        return outputs

    def checked_judge(model, runs):  # so that a fault of the encoder cannot make a case trivial
        results = judge(model, runs)
        assert all(np.array_equal(y, part[0]) for y, part in zip(results[0], parts, strict=True))
        return results

    return Case(name, build, checked_judge, lambda rng: [[np.zeros(1, np.float32)]] * 2, exact=True)


def beyond_tflm(name, part):
    return decode(name, part, judge=oracles.formula(lambda x: part[0]))


def few_values(dtype, count, shape=SHAPE):
    rng = np.random.default_rng(count)
    return rng.choice(random_values(rng, count, TENSOR_TYPES[dtype]), shape)


def scales_along(axis, zero_points=0):
    return None if axis is None else Quantization(np.ones(SHAPE[axis]), zero_points, axis)


def indexed(dtype, bits, axis=None, scales=..., named=None):
    values = few_values(dtype, 2**bits)
    quantization = scales_along(axis if scales is ... else scales)
    return values, quantization, compression.indexed(values, bits, axis, named)


def pruned(dtype, quantization=None, share=0.6):
    zero = np.array(quantization.zero_points if quantization else 0, dtype)
    zero = zero.reshape(-1, *[1] * (2 - quantization.axis)) if quantization else zero
    values = np.where(np.random.default_rng(0).random(SHAPE) < share, zero, few_values(dtype, 50))
    return values, quantization, compression.pruned(values, zero)


def huffman(dtype, table_bits, entry_bytes, spread=9):
    values = np.random.default_rng(table_bits).laplace(-3, spread, (20, 30)).round().astype(dtype)
    return values, None, compression.huffman(values, table_bits, entry_bytes)


BEYOND_TFLM = [
    (beyond_tflm("one-table-many-scales", indexed("int8", 3, scales=0)), "wrong"),
    (beyond_tflm("many-tables-no-scales", indexed("float32", 3, 2, scales=None)), "wrong"),
    (beyond_tflm("middle-axis", indexed("int8", 3, 1)), "refuses"),
    (beyond_tflm("pruned-int16-zero-point", pruned("int16", Quantization(1.0, 5))), "refuses"),
]
WITHIN_TFLM = [
    decode("table-each-type", *(indexed(dtype, 3) for dtype in TYPES)),
    decode("table-each-width", *(indexed("int8", bits) for bits in range(1, 8))),
    decode(
        "table-per-channel", indexed("int8", 4, 0), indexed("int32", 2, 2), indexed("int8", 5, 2, named=0)
    ),
    decode("pruned-each-type", *map(pruned, TYPES)),
    decode(
        "pruned-zero-points",
        pruned("int8", Quantization(1.0, -7)),
        pruned("int8", scales_along(0, [1, -128, 3])),
        pruned("int8", scales_along(2, [5, 4, 0, -2, 127])),
        pruned("int8", share=1),
    ),
    decode("huffman-int8", huffman("int8", 1, 2), huffman("int8", 4, 2), huffman("int8", 11, 4)),
    decode("huffman-int16", huffman("int16", 5, 4, spread=300), huffman("int16", 2, 4, spread=0)),
]
CASES = WITHIN_TFLM + [case for case, _ in BEYOND_TFLM]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize(
    ("case", "verdict"),
    BEYOND_TFLM + [(case, None) for case in WITHIN_TFLM],
    ids=lambda value: getattr(value, "name", ""),
)
def test_where_tflm_differs_is_recorded(case, verdict):
    assert [finding.verdict for finding in prepared(case.model()).findings] == [verdict] * bool(verdict)


def entries(*values):
    return np.array(values, "<u2").tobytes()


@pytest.mark.parametrize(
    ("dtype", "stream", "description", "message"),
    [
        ("int8", b"\0\0", header(0, 1, 2)[:15], "header is cut short"),
        ("int8", b"\0\0", header(127), "compression of type 127"),
        ("int8", b"\0\0", header(0, 0, 2) + b"ab", "have no bits"),
        ("int8", b"\0", header(0, 1, 2) + b"ab", "has 1 bytes for 16 elements"),
        ("int16", b"\0\1", header(0, 1, 2) + b"abc", "past the end of its table"),
        ("int8", b"\0\7", header(2) + b"ab", "keeps 3 values but has 2"),
        ("int8", b"\0", header(1) + entries(0x8801, 0x8802), "past the end of their stream"),
        ("int8", b"\0\1", header(1) + entries(0x8801), "past the end of their stream or tables"),
        ("int8", bytes(9), header(1) + entries(0, 0), "past the end"),  # a table that leads to itself
        ("int16", b"\0\0", header(1) + entries(0x8801, 0x8802), "int16 with 4-byte entries"),
        ("uint8", b"\0\0", header(2), "has uint8 for its output"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_stream_is_refused(dtype, stream, description, message):
    with pytest.raises(midge.ModelError, match=message):
        midge.load(decode("", (np.zeros(16, dtype), None, (stream, description))).model())


@pytest.mark.parametrize("part", [indexed("int16", 3, 0), pruned("int16"), huffman("int8", 2, 2, spread=2)])
def test_whatever_loads_stays_within_its_buffers(part):
    """The reference engine checks every access."""
    rng, (values, quantization, encoded), loaded = np.random.default_rng(0), part, 0
    for _ in range(40):
        changed = [bytearray(data[: len(data) - rng.integers(10) * (rng.random() < 0.4)]) for data in encoded]
        for data in changed:
            data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        try:
            model = midge.load(decode("", (values, quantization, changed)).model(), engine="reference")
        except midge.ModelError:
            continue
        model.run(np.zeros(1, np.float32))
        loaded += 1
    assert 0 < loaded < 40


def test_what_a_short_stream_decodes_to_counts_among_the_constants():
    model = decode("", *[huffman("int8", 4, 2)] * 100).model()
    before = midge.set_limits(constant_bytes=len(model))
    try:
        with pytest.raises(midge.ModelError, match="brings the model's constants to"):
            prepared(model)
    finally:
        midge.set_limits(**before)
