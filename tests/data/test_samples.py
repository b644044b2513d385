"""One file at a time: images, recordings, raw values and windows."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import midge
from midge import InputError, Preprocessing, Quantization
from midge.data.windows import slide
from tests.support import oracles
from tests.support.samples import passing, read, save_wav

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (4, 6, 3), np.uint8)
GRAY = RGB[..., 0]
PCM = RNG.integers(-30000, 30000, 64, np.int16)
UNIT = Quantization((1 / 255,), (-128,))
COLOR_MODEL, GRAY_MODEL = passing((1, 4, 6, 3), "int8", UNIT), passing((1, 4, 6, 1), "int8", UNIT)
AUDIO_MODEL = passing((1, 64), "int16")


def picture(tmp_path, pixels, name="a.png", **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(tmp_path / name, **options)
    return tmp_path / name


def turned(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    return picture(tmp_path, np.rot90(GRAY), exif=exif)


GRAY_FILES = {
    "png": lambda folder: picture(folder, GRAY),
    "bmp in capitals": lambda folder: picture(folder, GRAY, "A.BMP"),
    "png named jpg": lambda folder: picture(folder, GRAY, "a.jpg", format="PNG"),
    "rgb": lambda folder: picture(folder, np.dstack([GRAY] * 3)),
    "rgba": lambda folder: picture(folder, Image.fromarray(GRAY).convert("RGBA")),
    "gray and alpha": lambda folder: picture(folder, Image.fromarray(GRAY).convert("LA")),
    "palette": lambda folder: picture(folder, Image.fromarray(GRAY).convert("P")),
    "16 bits": lambda folder: picture(folder, GRAY.astype(np.uint16) * 257),
    "16-bit pgm": lambda folder: picture(folder, GRAY.astype(np.uint16) * 257, "a.pgm"),
    "exif": turned,
}


@pytest.mark.parametrize("kind", GRAY_FILES)
@pytest.mark.parametrize("model", [GRAY_MODEL, COLOR_MODEL], ids=["gray", "color"])
def test_each_way_of_saving_a_picture_gives_its_pixels(kind, model, tmp_path):
    values, notes = read(GRAY_FILES[kind](tmp_path), model)
    assert (values[0, 0] == GRAY[..., None].astype(int) - 128).all()
    assert "less 128, which the model takes for 0 to 1" in notes.steps[-1] and not notes.warnings


@pytest.mark.parametrize(
    ("model", "options", "wanted"),
    [
        (COLOR_MODEL, {"range": (0, 1)}, RGB.astype(int) - 128),
        (COLOR_MODEL, {"range": "bytes"}, RGB.view(np.int8)),
        (passing((1, 4, 6, 3), "uint8", Quantization((1.0,), (0,))), {"color": "bgr"}, RGB[..., ::-1]),
        (passing((1, 72)), {"range": (-1, 1)}, RGB / 127.5 - 1),
        (passing((4, 6)), {"range": (255, 0)}, 255 - np.rint(RGB @ [0.299, 0.587, 0.114])),
        (passing((4, 6, 3)), {"range": (0, 255), "mean": (1, 2, 3), "std": (2,)}, (RGB - [1, 2, 3]) / 2),
        (
            passing((1, 3, 4, 6)),
            {"range": (0, 255), "std": (1, 2, 4)},
            (RGB / [1, 2, 4]).transpose(2, 0, 1),
        ),
    ],
)
def test_colors_and_ranges(model, options, wanted, tmp_path):
    values, _ = read(picture(tmp_path, RGB), model, **options)
    np.testing.assert_allclose(values.ravel(), wanted.ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("resize", "wanted"),
    [
        ("stretch", [[20, 40, 60, 80]] * 4),
        ("crop", [[30, 40, 50, 60]] * 4),
        ("pad", [[0] * 4, *[[20, 40, 60, 80]] * 2, [0] * 4]),
    ],
)
def test_resizing(resize, wanted, tmp_path):
    path = picture(tmp_path, np.tile(np.arange(10, 90, 10, dtype=np.uint8), (4, 1)))
    values, notes = read(path, passing((4, 4)), range=(0, 255), resize=resize, interpolation="nearest")
    assert values[0].tolist() == wanted
    assert f"resized to 4x4 ({resize}, nearest)" in notes.steps


@pytest.mark.parametrize("size", [(3, 4), (9, 7), (4, 11)])
@pytest.mark.parametrize(
    ("method", "op"), [("bilinear", "RESIZE_BILINEAR"), ("nearest", "RESIZE_NEAREST_NEIGHBOR")]
)
def test_tensorflow_s_resize_equals_the_op_that_it_converts_to(size, method, op, tmp_path):
    b = midge.GraphBuilder()
    resizer = b.build(b.op(op, [b.input((1, 4, 6, 3)), np.int32(size)], half_pixel_centers=True))
    options = {"range": (0, 255), "resize": "stretch", "interpolation": f"tf-{method}"}
    values, _ = read(picture(tmp_path, RGB), passing((1, *size, 3)), **options)
    np.testing.assert_allclose(values, oracles.litert(resizer, [[RGB[None].astype("f")]])[0], atol=1e-4)


@pytest.mark.parametrize(
    ("resize", "wanted"),
    [("crop", [[30, 40, 50, 60]] * 4), ("pad", [[0] * 4, *[[15, 35, 55, 75]] * 2, [0] * 4])],
)
def test_tensorflow_s_crop_and_pad(resize, wanted, tmp_path):
    path = picture(tmp_path, np.tile(np.arange(10, 90, 10, dtype=np.uint8), (4, 1)))
    values, _ = read(path, passing((4, 4)), range=(0, 255), resize=resize, interpolation="tf-bilinear")
    assert values[0].tolist() == wanted


def test_a_lab_tiff_is_read(tmp_path):
    lab = Image.fromarray(np.dstack([GRAY] * 3)).convert("LAB")
    values, _ = read(picture(tmp_path, lab, "a.tif"), passing((4, 6)), range=(0, 255))
    np.testing.assert_allclose(values[0], GRAY, atol=2)


def test_transparency_is_warned_of(tmp_path):
    _, notes = read(picture(tmp_path, np.dstack([RGB, GRAY])), COLOR_MODEL)
    assert "partly transparent" in notes.warnings[0]


@pytest.mark.parametrize(
    ("samples", "subtype", "options"),
    [
        (PCM, "PCM_16", {}),
        (PCM / 32768, "FLOAT", {}),
        (PCM / 32768, "DOUBLE", {}),
        (PCM, "PCM_24", {}),
        (np.stack([PCM - 9, PCM + 9], axis=1), "PCM_16", {}),
        (np.stack([PCM * 0, PCM], axis=1), "PCM_16", {"channel": 1}),
    ],
)
def test_each_way_of_saving_a_recording_gives_its_samples(samples, subtype, options, tmp_path):
    path = save_wav(tmp_path / "a.WAV", samples, subtype=subtype)
    assert read(path, AUDIO_MODEL, sample_rate=16000, **options)[0].ravel().tolist() == PCM.tolist()


def test_sound_as_real_values_and_padded(tmp_path):
    path = save_wav(tmp_path / "a.flac", PCM)
    values, notes = read(path, passing((1, 70)), sample_rate=16000, pad=True)
    assert values.ravel().tolist() == [*(PCM / 32768), *[0] * 6]
    assert "short recordings padded with silence to 70 samples" in notes.steps
    values, _ = read(path, passing((1, 64)), sample_rate=16000, range=(-32768, 32768))
    assert values.ravel().tolist() == PCM.tolist()


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_keeps_a_tone_across_blocks(rate, tmp_path):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(10 * rate) / rate) / 2

    path = save_wav(tmp_path / "a.wav", tone(rate), rate)
    values, _ = read(path, passing((1, 16000)), sample_rate=16000, resample=True, stride=16000)
    np.testing.assert_allclose(values.ravel()[200:-200], tone(16000)[200:-200], atol=1e-3)


def test_a_recording_that_is_cut_off_is_warned_of(tmp_path):
    path = save_wav(tmp_path / "a.wav", PCM)
    assert not read(path, AUDIO_MODEL, sample_rate=16000)[1].warnings
    path.write_bytes(path.read_bytes()[:-20])
    assert "a.wav is shorter than" in read(path, AUDIO_MODEL, sample_rate=16000, pad=True)[1].warnings[0]


def test_a_recording_longer_than_a_block_loses_nothing(tmp_path):
    sound = RNG.integers(-9, 9, 300_000, np.int16)
    values, _ = read(save_wav(tmp_path / "a.wav", sound), AUDIO_MODEL, sample_rate=16000, stride=50)
    assert (values[:, 0] == np.lib.stride_tricks.sliding_window_view(sound, 64)[::50]).all()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=8), st.integers(1, 7), st.integers(1, 12))
def test_windows_do_not_depend_on_where_blocks_end(sizes, length, stride):
    series = np.arange(2 * sum(sizes)).reshape(-1, 2)
    found = [
        (end, row.tolist())
        for values, ends in slide(np.split(series, np.cumsum(sizes, dtype=int)), length, stride)
        for row, end in zip(values, ends, strict=True)
    ]
    ends = range(length, len(series) + 1, stride)
    assert found == [(end, series[end - length : end].ravel().tolist()) for end in ends]


def test_a_front_end_s_real_outputs_are_quantized_and_windowed(tmp_path):
    b = midge.GraphBuilder()
    front_end = b.build(b.op("SUM", [b.input((1, 4)), [1]]))
    np.arange(20, dtype=np.float32).tofile(tmp_path / "a.bin")
    model = passing((1, 3), "int8", Quantization((2.0,), (1,)))
    values, _ = read(tmp_path / "a.bin", model, front_end=front_end, hop=3, stride=2, raw_type="float32")
    assert values[:, 0].tolist() == [[4, 10, 16], [16, 22, 28]]  # the sums are 6, 18, 30...


def written(name, content):
    def write(folder):
        (folder / name).write_bytes(content(folder) if callable(content) else content)
        return folder / name

    return write


def wav(samples=PCM, **options):
    return lambda folder: save_wav(folder / "a.wav", samples, **options)


RATE = {"sample_rate": 16000}
BAD_SAMPLES = {
    "other size": (lambda f: picture(f, GRAY.T), GRAY_MODEL, {}, "it is 4x6, but"),
    "no range": (lambda f: picture(f, GRAY), passing((4, 6)), {}, "--range 0,1"),
    "color for gray": (lambda f: picture(f, GRAY), GRAY_MODEL, {"color": "rgb"}, "cannot take rgb"),
    "not for images": (lambda f: picture(f, GRAY), AUDIO_MODEL, {}, "does not suit"),
    "float pixels": (lambda f: picture(f, GRAY.astype("f"), "a.tif"), GRAY_MODEL, {}, "32-bit"),
    "cut image": (written("b.png", lambda f: picture(f, RGB).read_bytes()[:70]), COLOR_MODEL, {}, "decoded"),
    "pages": (
        lambda f: picture(f, GRAY, "a.tif", save_all=True, append_images=[Image.fromarray(~GRAY)]),
        GRAY_MODEL,
        {},
        "it holds 2 pages",
    ),
    "too few bits": (lambda f: picture(f, GRAY * np.uint16(257)), GRAY_MODEL, {"bits": 12}, "past 12 bits"),
    "sound for features": (wav(), passing((8, 8)), RATE, "it takes features"),
    "no rate": (wav(), AUDIO_MODEL, {}, "at 16000 Hz, and a model does not record its rate"),
    "wrong rate": (wav(rate=44100), AUDIO_MODEL, RATE, "is 44100 Hz, not 16000 Hz"),
    "short": (wav(PCM[:60]), AUDIO_MODEL, RATE, "it has 60 samples, but one input takes 64"),
    "long": (wav(np.tile(PCM, 2)), AUDIO_MODEL, RATE, "Give --stride"),
    "empty": (wav(PCM[:0]), AUDIO_MODEL, RATE | {"pad": True}, "is empty"),
    "nan": (wav(PCM * np.nan, subtype="FLOAT"), AUDIO_MODEL, RATE, "NaN"),
    "no such channel": (wav(), AUDIO_MODEL, RATE | {"channel": 1}, "no channel 1"),
    "no audio": (written("a.wav", b"RIFF" * 9), AUDIO_MODEL, RATE, "cannot be decoded"),
    "no hop": (wav(), passing((1, 128), "int16"), RATE | {"front_end": AUDIO_MODEL}, "--hop"),
    "raw of either type": (written("a.bin", bytes(96)), GRAY_MODEL, {"stride": 24}, "Give --raw-type"),
    "short raw": (written("a.bin", bytes(20)), AUDIO_MODEL, {"stride": 1}, "it gives 10 values"),
}


@pytest.mark.parametrize("case", BAD_SAMPLES)
def test_a_bad_sample_is_named_with_the_cause(case, tmp_path):
    write, model, options, cause = BAD_SAMPLES[case]
    path = write(tmp_path)
    with pytest.raises(InputError, match=re.escape(f"{path}: ") + ".*" + re.escape(cause)):
        read(path, model, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"resize": "fit"},
        {"range": (1, 1)},
        {"range": (0, np.inf)},
        {"range": np.array([0, 1])},
        {"range": (0, 1), "std": (0,)},
        {"mean": (0.5,)},
        {"stride": 0},
        {"stride": 1.5},
        {"hop": 320},
        {"resample": True},
        {"bits": 17},
        {"encoding": "latin-99"},
        {"sample_rate": np.nan},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=list(options)[-1].replace("_", " ")):
        Preprocessing(**options)
