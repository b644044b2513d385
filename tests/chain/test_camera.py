"""From a camera's frames to the input, on the desktop and in exported C."""

import numpy as np
import pytest
from PIL import Image

from midge import Chain, Detector, Preprocessing, Quantization
from midge.data.pixel_formats import PIXEL_FORMATS
from midge.data.preprocessing import CHOICES
from tests.support import needs
from tests.support.exports import call, verified_chain
from tests.support.samples import SHAPES, command, passing, read

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 44, 3), np.uint8)


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize("interpolation", CHOICES["interpolation"])
@pytest.mark.parametrize("resize", CHOICES["resize"])
def test_the_devices_resizing_is_the_librarys(resize, interpolation, picture):
    """TensorFlow's bilinear pixels are not rounded, and the device rounds after each of two passes."""
    for shape in ((13, 11, 3), (3, 41, 50), (17, 20)):
        options = {"resize": resize, "interpolation": interpolation, "range": (0, 255)}
        device, library = (read(picture, passing(shape), camera=x, **options)[0] for x in ("rgb888", None))
        assert abs(device - library).max() <= 1.001 * (interpolation == "tf-bilinear")


def test_each_format_has_its_published_layout():
    assert tuple(PIXEL_FORMATS) == CHOICES["camera"]
    red_then_blue = Image.fromarray(np.uint8([[[255, 0, 0]] * 2 + [[0, 0, 255]] * 2]))
    layouts = {
        "gray": [76, 76, 29, 29],
        "rgb888": [255, 0, 0] * 2 + [0, 0, 255] * 2,
        "rgb565": [0x00, 0xF8] * 2 + [0x1F, 0x00] * 2,
        "rgb565-be": [0xF8, 0x00] * 2 + [0x00, 0x1F] * 2,
        "yuyv": [76, 84, 76, 255, 29, 255, 29, 107],
        "uyvy": [84, 76, 255, 76, 255, 29, 107, 29],
    }
    for name, stored in layouts.items():
        assert PIXEL_FORMATS[name].frame(red_then_blue).tolist() == [stored]


def test_frames_are_decoded_as_pillow_decodes_them():
    stored = PIXELS[..., :2].reshape(30, -1)
    theirs = Image.frombytes("RGB", (44, 30), stored.tobytes(), "raw", "BGR;16")
    for name, frame in (("rgb565", stored), ("rgb565-be", PIXELS[..., 1::-1].reshape(30, -1))):
        assert PIXEL_FORMATS[name].decode(frame, "bgr") == pytest.approx(np.int16(theirs)[..., ::-1], abs=1)
    planes = [stored[:, ::2], *(np.repeat(stored[:, at::4], 2, axis=1) for at in (1, 3))]
    theirs = Image.merge("YCbCr", [Image.fromarray(each) for each in planes]).convert("RGB")
    for name, frame in (("yuyv", stored), ("uyvy", PIXELS[..., 1::-1].reshape(30, -1))):
        assert PIXEL_FORMATS[name].decode(frame, "rgb") == pytest.approx(np.int16(theirs), abs=1)
        assert np.array_equal(PIXEL_FORMATS[name].decode(frame, "gray")[..., 0], planes[0])


BYTES = ("int8", Quantization(1 / 255, -128))
NORMALISED = {"range": (0, 1), "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
FRAMES = [
    ("cortex-m0", (1, 13, 11, 3), BYTES, {"camera": "rgb565", "resize": "crop"}),
    ("rv32imc", (1, 17, 9, 1), BYTES, {"camera": "rgb565-be", "resize": "pad", "interpolation": "lanczos"}),
    ("c99", (1, 3, 41, 50), (), {"camera": "yuyv", "resize": "pad", "color": "bgr", **NORMALISED}),
    ("c99", (1, 7, 9), ("uint8",), {"camera": "uyvy", "resize": "stretch", "interpolation": "tf-bilinear"}),
    ("c99", (1, 9, 30, 3), BYTES, {"camera": "gray", "resize": "crop", "interpolation": "nearest"}),
    ("c99", (1, 30, 44, 3), BYTES, {"camera": "rgb888", "range": "bytes"}),
]


@pytest.mark.emulated
@pytest.mark.parametrize(("target", "shape", "kind", "options"), FRAMES)
def test_exported_frames_equal_the_desktops(target, shape, kind, options, picture, tmp_path):
    chain = Chain(preprocessing=Preprocessing(**options), frame=(44, 30))
    flags = "-O1 -Wall -Wextra -Werror" + " -fsanitize=address,undefined -fno-sanitize-recover" * (
        target == "c99"
    )
    inputs = [picture] * (options["camera"] != "gray")
    assert verified_chain(passing(shape, *kind), tmp_path, target, chain, inputs, cflags=flags).runs == 1


@pytest.mark.emulated
def test_a_chain_builds_as_cpp_with_any_labels_and_events(picture, tmp_path):
    labels = ['a "b" \\', "??/ */", "naïve", "%s\n"]
    options = Preprocessing(camera="yuyv", resize="crop", trust_scaling=True)
    detector = Detector([0, 1, 2, 3], threshold=0.2, smooth=2)
    chain = Chain(preprocessing=options, frame=(44, 30), labels=labels, top=4, detect=detector, rate=2)
    paths = [tmp_path / f"{number}.png" for number in range(5)]
    for path in paths:
        path.write_bytes(picture.read_bytes())
    flags = "-x c++ -std=c++11 -pedantic -Wall -Wextra -Werror"
    assert verified_chain(SHAPES, tmp_path, "c99", chain, paths, needs.program("g++"), flags).runs == 5


@pytest.mark.slow
def test_a_package_builds_every_part_and_passes_on_the_models_switches(tmp_path):
    options = "--target", "cortex-m4", "--package", "cmake", "--features", "tensorflow,window=64,mels=24"
    result = command("export", SHAPES, "-o", tmp_path, *options, "--hop", 32, "--sample-rate", 8000)
    assert result.exit_code == 0, result.output
    call("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DCMAKE_C_FLAGS=-DMODEL_PORTABLE -ffast-math")
    assert "model_chain.c" in call("cmake", "--build", tmp_path / "build")
