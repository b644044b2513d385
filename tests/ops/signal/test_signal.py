import math

import numpy as np
import pytest
from flatbuffers import flexbuffers

import midge
from midge.formats.tflite import read_bytes, write_bytes
from tests.support import oracles
from tests.support.engines import outputs_of, prepared
from tests.support.harness import Case, assert_same_runs, every_case, every_engine, sample_inputs

TYPE_NUMBERS = {"float32": 0, "int32": 2, "int16": 7}
NOISE_OPTIONS = {
    "smoothing": 409,
    "one_minus_smoothing": 15975,
    "alternate_smoothing": 9830,
    "alternate_one_minus_smoothing": 6554,
    "min_signal_remaining": 819,
    "smoothing_bits": 10,
    "spectral_subtraction_bits": 14,
}


def signal(kind, inputs, outputs, judge=oracles.tflm, runs=None, label="", **options):
    """An input is a shape and a type, or a constant. An output is a shape and a type."""

    def build(b, rng):
        operands = [b.input(*x) if isinstance(x, tuple) else b.constant(x, "int16") for x in inputs]
        results = [b.tensor(*output) for output in outputs]
        b.add_op(f"CUSTOM:Signal{kind}", operands, results, **options)
        return results

    name = "-".join(map(str, [kind, *inputs[0], *options.values(), label])).rstrip("-")
    return Case(name, build, judge, runs, exact=True)


def every_magnitude(rng, shape, dtype):
    bits = np.iinfo(dtype).bits
    values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return values >> rng.integers(0, bits, shape).astype(dtype)


def magnitudes(*shapes, dtype="uint32", count=6):
    return lambda rng: [[every_magnitude(rng, shape, dtype) for shape in shapes] for _ in range(count)]


def zeros_until_valid(model, runs):
    return [[frames * valid, valid] for frames, valid in oracles.tflm(model, runs)]


def window(shape, length, shift):
    inputs = [(shape, "int16"), ((length,), "int16")]
    return signal("Window", inputs, [(shape, "int16")], shift=shift)


def delay(shape, length):
    return signal("Delay", [(shape, "int16")], [(shape, "int16")], delay_length=length)


def framer(shape, size, step, prefill):
    count = shape[-1] // step

    def judge(model, runs):  # TFLM does not write the frames that are not whole yet
        results, missing = oracles.tflm(model, runs), 0 if prefill else (size - 1) // step
        for run, (frames, _) in enumerate(results):
            frames[..., : max(missing - run * count, 0), :] = 0
        return results

    outputs = [((*shape[:-1], count, size), "int16"), ((), "bool")]
    options = {"frame_size": size, "frame_step": step, "prefill": prefill}
    return signal("Framer", [(shape, "int16")], outputs, judge, **options)


def stacker(channels, left, right, step):
    return signal(
        "Stacker",
        [((channels,), "int16")],
        [((channels * (left + 1 + right),), "int16"), ((), "bool")],
        zeros_until_valid,
        magnitudes(channels, dtype="int16", count=12),
        num_channels=channels,
        stacker_left_context=left,
        stacker_right_context=right,
        stacker_step=step,
    )


def overlap_add(dtype, shape, step):
    outputs = [((*shape[:-2], shape[-2] * step), dtype)]
    return signal("OverlapAdd", [(shape, dtype)], outputs, T=TYPE_NUMBERS[dtype], frame_step=step)


def rfft(dtype, shape, length):
    outputs = [((*shape[:-1], length + 2), dtype)]
    return signal("Rfft", [(shape, dtype)], outputs, T=TYPE_NUMBERS[dtype], fft_length=length)


def irfft(dtype, rows, length):
    inputs, outputs = [((*rows, length + 2), dtype)], [((*rows, length), dtype)]
    return signal("Irfft", inputs, outputs, T=TYPE_NUMBERS[dtype], fft_length=length)


def auto_scale():
    def runs(rng):
        quiet = [rng.integers(-(2**bits), 2**bits, 5) for bits in range(16)]
        edges = [[0] * 5, [0, 0, -16384, 0, 0], [16383] * 5]
        wrapped = [
            [9000, -32768, 3, 2, 1],
            [1, 2, 3, 4, -32768],
            [5, 6, -32768, -9, -7],
            [-32768, -3, -7, 0, 0],
        ]
        return [[np.array(frame, np.int16)] for frame in quiet + edges + wrapped]

    return signal("FftAutoScale", [((5,), "int16")], [((5,), "int16"), ((), "int32")], runs=runs)


def energy(bins, start, end):
    def judge(model, runs):  # TFLM does not write the other bins
        return [[np.pad(y[start:end], (start, bins - end))] for (y,) in oracles.tflm(model, runs)]

    inputs, outputs = [((2 * bins,), "int16")], [((bins,), "uint32")]
    return signal("Energy", inputs, outputs, judge, start_index=start, end_index=end)


def filter_bank(
    first_bins=(1, 3, 0, 7, 12), first_weights=(0, 2, -9, 6, 11), widths=(2, 4, 0, 5, 8), channels=4
):
    tables = [list(table) for table in (first_bins, first_weights, widths)]
    inputs = [((20,), "uint32"), ((19,), "int16"), ((19,), "int16"), *tables]
    return signal("FilterBank", inputs, [((channels,), "uint64")], num_channels=channels)


def square_root():
    def runs(rng):
        roots = [0, 1, 2, 255, 2**16 - 1, 2**16, 2**31, 2**32 - 1]
        edges = [max(n * n + offset, 0) for n in roots for offset in (-1, 0, n, n + 1, 2 * n)]
        sets = [np.array(edges, np.uint64), *(every_magnitude(rng, 40, "uint64") for _ in range(5))]
        return [[x, np.array(shift, np.int32)] for x, shift in zip(sets, (0, 0, 0, 1, 14, 31), strict=True)]

    return signal("FilterBankSquareRoot", [((40,), "uint64"), ((), "int32")], [((40,), "uint32")], runs=runs)


def spectral_subtraction(clamping):
    x = ((41,), "uint32")
    options = NOISE_OPTIONS | {"num_channels": 41, "clamping": clamping}
    return signal("FilterBankSpectralSubtraction", [x], [x, x], runs=magnitudes(41), **options)


def pcan(shift, entries=125):
    x, gains = ((300,), "uint32"), every_magnitude(np.random.default_rng(shift), entries, "int16")
    return signal("PCAN", [x, x, gains], [x], runs=magnitudes(300, 300), snr_shift=shift)


def log(bits, scale):
    inputs, outputs = [((3000,), "uint32")], [((3000,), "int16")]
    options = {"input_correction_bits": bits, "output_scale": scale}
    return signal("FilterBankLog", inputs, outputs, runs=magnitudes(3000), **options)


STATEFUL = [
    delay((2, 5), 7),
    framer((2, 4), 11, 2, False),
    stacker(3, 2, 1, 2),
    overlap_add("int16", (2, 3, 7), 2),
    spectral_subtraction(False),
]
CASES = [
    *STATEFUL,
    window((2, 3, 37), 37, 12),
    window((70,), 35, 0),
    delay((9,), 2),
    delay((3,), 0),
    framer((6,), 8, 3, True),
    framer((10,), 3, 5, False),
    stacker(4, 0, 0, 1),
    stacker(2, 1, 2, 4),
    overlap_add("float32", (2, 9), 4),
    overlap_add("int16", (1, 4), 4),
    auto_scale(),
    # 240 samples take a pass of each radix.
    *(rfft(dtype, (2, 233), 240) for dtype in TYPE_NUMBERS),
    *(irfft(dtype, (2,), 240) for dtype in TYPE_NUMBERS),
    rfft("int16", (480,), 512),
    rfft("int16", (4,), 4),
    rfft("int32", (2, 16), 16),
    rfft("float32", (255,), 256),
    irfft("int16", (), 256),
    irfft("int32", (2,), 128),
    rfft("int32", (450,), 450),
    irfft("int16", (), 90),
    energy(40, 0, 40),
    energy(21, 3, 17),
    filter_bank(),
    square_root(),
    spectral_subtraction(True),
    pcan(6),
    pcan(20),
    log(3, 64),
    log(0, 1400),
    log(0, 100_000),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_what_tflm_runs_has_no_findings(case):
    assert prepared(case.model()).findings == []


def test_square_roots_are_right_around_squares_and_ties_of_every_size():
    roots = every_magnitude(np.random.default_rng(0), 3000, "uint32").tolist()
    squares = [max(n * n + offset, 0) for n in roots for offset in (-1, 0, n, n + 1, 2 * n)]
    shape = (len(squares),)
    case = signal("FilterBankSquareRoot", [(shape, "uint64"), ((), "int32")], [(shape, "uint32")])
    wanted = [min(math.isqrt(4 * x) + 1 >> 1, 0xFFFF if x < 2**32 else 2**32 - 1) for x in squares]
    assert midge.load(case.model()).run(np.array(squares, np.uint64), np.int32(0)).tolist() == wanted


@pytest.mark.parametrize("dtype", TYPE_NUMBERS)
def test_every_short_fft_length_equals_tflm(dtype):
    lengths = [n for n in range(4, 130, 2) if 30**7 % n == 0]
    b = midge.GraphBuilder()
    options = {"T": TYPE_NUMBERS[dtype]}
    outputs = []
    for length in lengths:
        x = b.input((length + 2,), dtype)
        outputs.append(b.op("CUSTOM:SignalIrfft", [x], fft_length=length, **options))
        outputs.append(b.op("CUSTOM:SignalRfft", [b.input((length,), dtype)], fft_length=length, **options))
    model = b.build(outputs)
    runs, loaded = sample_inputs(model, np.random.default_rng(0), 1), midge.load(model, engine="reference")
    assert_same_runs([loaded.run(*inputs) for inputs in runs], oracles.tflm(model, runs), exact=True)


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("case", STATEFUL, ids=lambda case: case.name)
def test_a_reset_forgets_the_stream(case, engine):
    model = midge.load(case.model(), engine=engine)
    runs = sample_inputs(case.model(), np.random.default_rng(0), 4)
    first = [outputs_of(model.run(*inputs)) for inputs in runs]
    assert not np.array_equal(outputs_of(model.run(*runs[0]))[-1], first[0][-1])
    model.reset()
    assert_same_runs([outputs_of(model.run(*inputs)) for inputs in runs], first)


@every_engine
@pytest.mark.parametrize("shift", [-1, 32])
def test_a_square_root_with_a_bad_shift_fails(shift, engine):
    with pytest.raises(midge.RunError, match=r"SquareRoot\) was given a shift outside 0 to 31"):
        engine(square_root().model(), [[np.ones(40, np.uint64), np.array(shift, np.int32)]])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (window((10,), 4, 1), "do not fit its input"),
        (window((8,), 4, 32), "has 32 for its option shift, where it needs 0 to 31"),
        (delay((4,), -1), "option delay_length"),
        (delay((4, 1), 2**30), "of state, past the limit"),
        (delay((), 1), "at least one axis"),
        (signal("Delay", [((4,), "int16")], [((4,), "int16")], delay_length="7"), "lacks a number"),
        (framer((7,), 4, 2, False), "does not divide"),
        (framer((6,), 2, 3, True), "cannot prefill"),
        (stacker(2, 1, 1, 4), "option stacker_step, where it needs 1 to 3"),
        (overlap_add("int16", (2, 4), 5), "option frame_step"),
        (rfft("int16", (14,), 14), "no prime factor above 5"),
        (rfft("int16", (9,), 9), "Use an even one"),
        (rfft("int16", (9,), 8), "too short"),
        (rfft("int16", (2,), 2), "option fft_length"),
        (signal("Irfft", [((8,), "int16")], [((8,), "int16")], T=7, fft_length=8), "needs 10 numbers"),
        (energy(8, 2, 9), "option end_index"),
        (filter_bank(first_bins=(1, 3, 0, 7, 13)), "reaches outside its input"),
        (filter_bank(first_weights=(-1, 2, 0, 6, 11)), "reaches outside its weights"),
        (filter_bank(channels=5), "option num_channels"),
        (pcan(6, entries=124), "needs 125 entries"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_bad_options_and_shapes_are_refused(case, message):
    with pytest.raises(midge.ModelError, match=message):
        midge.load(case.model())


def test_damaged_options_are_refused_or_read():
    graph = read_bytes(framer((6,), 8, 3, True).model())
    (op,) = graph.subgraphs[0].ops
    whole, refused = op.custom_options, 0
    changed = [whole[:i] + bytes([byte]) + whole[i + 1 :] for i in range(len(whole)) for byte in (0, 39, 255)]
    for op.custom_options in [*changed, *(whole[:i] for i in range(len(whole))), flexbuffers.Dumps([1])]:
        try:
            prepared(write_bytes(graph))
        except midge.ModelError:
            refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("options", "verdict"),
    [({"T": 2, "fft_length": 8}, "refuses"), ({"T": 7, "axis": 1, "fft_length": 8}, "wrong")],
)
def test_options_that_mislead_tflm_are_recorded(options, verdict):
    model = signal("Rfft", [((8,), "int16")], [((10,), "int16")], **options).model()
    assert [finding.verdict for finding in prepared(model).findings] == [verdict]


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize(("oldest", "delayed"), [(-(2**31), [1, 2]), (2**31 - 1, [3, 1])])
def test_a_delay_stays_in_its_ring_whatever_state_it_is_given(engine, oldest, delayed):
    model = midge.load(delay((2,), 3).model(), engine=engine)
    model.state = {"history": np.int16([[1, 2, 3]]), "oldest": np.int32(oldest)}
    assert model.run(np.int16([8, 9])).tolist() == delayed
