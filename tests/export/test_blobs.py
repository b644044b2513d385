"""Firmware is built once, and then runs the blobs of other models."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from midge.export.emulation import Build
from midge.formats.tflite import read_bytes, write_bytes
from tests.support import layers, needs
from tests.support.devices import VECTOR_CORE
from tests.support.engines import reference
from tests.support.exports import DEMO_MODEL, run_firmware
from tests.support.harness import assert_same_runs, sample_inputs
from tests.support.retraining import retrained
from tests.support.samples import as_json, refusal

MAIN = Path(__file__).with_name("blobs_main.c").read_text()
DAMAGED, FOREIGN = -3, -4


def network(seed, units=12, gain=1.0):
    """One architecture, whose every value follows from the seed."""
    b, rng = GraphBuilder(), np.random.default_rng(seed)
    x = b.op(
        "QUANTIZE",
        [b.input((1, 7, 6, 3), "float32")],
        dtype="int8",
        quantization=layers.quantization(rng, "int8"),
    )
    x = layers.conv(b, rng, x, 16, activation="RELU6")
    branch = layers.conv(b, rng, layers.depthwise(b, rng, x, activation="RELU"), 16, size=(1, 1))
    x = layers.binary(b, rng, "ADD", x, branch, "RELU_N1_TO_1")
    leaky = b.op("LEAKY_RELU", [x], quantization=layers.quantization(rng, "int8"), alpha=0.2)
    mean = b.op("MEAN", [leaky, [1, 2]], quantization=layers.quantization(rng, "int8"))
    logits = layers.dense(b, rng, mean, units, gain=gain)
    doubled = layers.depthwise(b, rng, x, multiplier=2, stride=3)
    wide = layers.dense(b, rng, layers.feed(b, rng, (3, 20), "int16"), 8, "RELU")
    gate = b.op("LOGISTIC", [wide], quantization=Quantization(2**-15))
    real = b.op("DEQUANTIZE", [layers.softmax(b, logits)], dtype="float32")
    return b.build([branch, x, logits, real, gate, doubled])


def sealed(blob):
    return blob[:4] + struct.pack("<I", zlib.crc32(blob[8:])) + blob[8:]


def blob_of(model, folder, version=0):
    return midge.make_blob(
        model, folder / "model_blob.toml", folder / "new.blob", version=version
    ).file.read_bytes()


def run_blobs(target, folder, model, trials, **options):
    """Each trial is a blob, and its sets of inputs or None. Gives a status, or else all that it reported."""
    main = read_bytes(model).subgraphs[0]
    with (folder / "in").open("wb") as file:
        file.write(struct.pack("<I", len(trials)))
        for blob, runs in trials:
            file.write(struct.pack("<I", len(blob)) + blob)
            if runs is not None:
                file.write(struct.pack("<I", len(runs)) + b"".join(x.tobytes() for run in runs for x in run))
    sizes = [
        f"{role}_SIZES=" + ",".join(str(tensor.nbytes) for tensor in tensors)
        for role, tensors in (("INPUT", main.inputs), ("OUTPUT", main.outputs))
    ]
    stream = io.BytesIO(run_firmware(target, folder, MAIN, [*sizes, *options.pop("defines", [])], **options))

    def result(runs):
        (status,) = struct.unpack("<i", stream.read(4))
        if status:
            return status
        (version,) = struct.unpack("<I", stream.read(4))
        ports = [struct.unpack("<fi", stream.read(8)) for _ in main.inputs + main.outputs]
        outputs = [
            [np.frombuffer(stream.read(t.nbytes), t.dtype.numpy).reshape(t.shape) for t in main.outputs]
            for _ in runs
        ]
        return version, ports, outputs

    return [result(runs) for _, runs in trials]


def with_noise(blob, runs):
    """Whole blobs for the right code, which hold nonsense."""
    rng, size = np.random.default_rng(0), len(blob) - 32
    bodies = [
        rng.bytes(size),
        rng.bytes(size),
        *(word * (size // 4) for word in (b"\0\0\0\0", b"\xff" * 4, b"\0\0\0\x80")),
    ]
    return [(sealed(blob[:32] + body), runs[:1]) for body in bodies]


@pytest.mark.emulated
@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "cortex-m55", VECTOR_CORE])
def test_one_build_runs_other_models_exactly(tmp_path, target):
    # The firmware's own model has nothing but zeros in some filters, and the others have them elsewhere.
    factory = retrained(network(0), np.random.default_rng(0))
    midge.export_c(factory, tmp_path, target=target, updatable=True)
    models = [
        factory,
        network(1),
        *(retrained(network(seed), np.random.default_rng(seed)) for seed in (2, 3)),
    ]
    runs = sample_inputs(factory, np.random.default_rng(0), count=2)
    trials = [(blob_of(model, tmp_path, version), runs) for version, model in enumerate(models)]
    results = run_blobs(target, tmp_path, factory, with_noise(*trials[0]) + trials)[-len(models) :]
    for number, (model, (version, ports, outputs)) in enumerate(zip(models, results, strict=True)):
        assert_same_runs(outputs, reference(model, runs), exact=True)
        main = read_bytes(model).subgraphs[0]
        scales = [each.quantization or Quantization(0) for each in main.inputs + main.outputs]
        assert (version, ports) == (number, [(each.scales[0], each.zero_points[0]) for each in scales])
    assert len({outputs[0][0].tobytes() for _, _, outputs in results}) == len(models)


@pytest.mark.slow
def test_a_bad_blob_is_refused_and_none_leads_the_code_astray(tmp_path):
    model = network(0)
    midge.export_c(network(0, units=8), tmp_path, target="cortex-m55", updatable=True)
    smaller = blob_of(network(0, units=8), tmp_path)
    midge.export_c(model, tmp_path, target="cortex-m55", updatable=True)
    blob, runs = blob_of(model, tmp_path), sample_inputs(model, np.random.default_rng(0), count=1)

    def flipped(index):
        return blob[:index] + bytes([blob[index] ^ 1]) + blob[index + 1 :]

    damaged = [
        b"",
        blob[:31],
        blob[:-1],
        b"\xff" * len(blob),
        *map(flipped, [*range(33), 500, len(blob) - 1]),
    ]
    foreign = [smaller, *(sealed(flipped(index)) for index in (12, 16, 23))]
    trials = [(each, None) for each in damaged + foreign] + with_noise(blob, runs) + [(blob + bytes(8), runs)]
    sanitized = Build(("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"))
    results = run_blobs("c99", tmp_path, model, trials, defines=["MODEL_PORTABLE"], build=sanitized)
    assert results[: len(damaged + foreign)] == [DAMAGED] * len(damaged) + [FOREIGN] * len(foreign)
    assert_same_runs(results[-1][2], reference(model, runs), exact=True)


def test_a_model_that_needs_other_code_is_refused_on_the_desktop(tmp_path):
    midge.export_c(network(0), tmp_path, target="cortex-m4", updatable=True)
    for model, cause in (
        (network(0, units=8), r"op 7 \(FULLY_CONNECTED\) has other shapes"),
        (network(0, gain=400), r"op 7 \(FULLY_CONNECTED\) has the firmware's shapes, but values that need"),
        (DEMO_MODEL, r"it has op 0 \(CONV_2D\), where the firmware has op 0 \(QUANTIZE\)"),
    ):
        with pytest.raises(midge.BlobError, match=cause):
            blob_of(model, tmp_path)
    assert not (tmp_path / "new.blob").exists()


@pytest.mark.parametrize(("gain", "goal"), [(400, "balanced"), (1, "flash")])
def test_a_general_layer_takes_ordinary_and_extreme_scales(tmp_path, gain, goal):
    midge.export_c(network(0, gain=gain), tmp_path, target="cortex-m4", optimize=goal, updatable=True)
    assert blob_of(network(1), tmp_path) != blob_of(network(1, gain=900), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("models/mlperf-tiny/str_ww_ref_model.tflite", "cortex-m3"),
        ("models/coral/keras_lstm_mnist_ptq.tflite", "cortex-m55"),
        ("converted/aeq_tcnn_w4a8.tflite", "cortex-m4"),
    ],
)
def test_real_models_keep_their_code_when_retrained(tmp_path, path, target):
    model = needs.corpus(path).read_bytes()
    midge.export_c(model, tmp_path, target=target, updatable=True)
    assert blob_of(retrained(model, np.random.default_rng(0)), tmp_path) != blob_of(model, tmp_path)


@pytest.mark.slow
def test_a_chain_takes_blobs_that_keep_the_scales_at_its_ends(tmp_path):
    model = DEMO_MODEL.read_bytes()
    chain = midge.Chain(preprocessing=midge.Preprocessing(camera="gray", range=(0, 1)))
    midge.export_c(model, tmp_path, chain=chain, updatable=True, self_test=True)
    other = retrained(model, np.random.default_rng(0))
    with pytest.raises(midge.BlobError, match="the firmware has a chain"):
        blob_of(other, tmp_path)
    other = retrained(model, np.random.default_rng(0), keeps_inputs=True)
    blob = ", ".join(map(str, blob_of(other, tmp_path)))
    main = f"""
        #include "board.h"
        #include "model_chain.h"
        static uint8_t blob[] __attribute__((aligned(8))) = {{{blob}}}, frame[24 * 24];
        static model_chain_t chain;
        int main(void) {{
            const int out = midge_open("out", 1);
            if (model_chain_self_test(&chain) || model_chain_init(&chain, blob, sizeof blob)) return 1;
            for (int i = 0; i < 24 * 24; i++) frame[i] = (uint8_t)(i % 24 * 10);
            if (model_chain_frame(&chain, frame, 24)) return 2;
            midge_write(out, model_input(chain.scratch, 0), MODEL_INPUT0_BYTES);
            if (model_chain_run(&chain)) return 3;
            midge_write(out, model_output(chain.scratch, 0), MODEL_OUTPUT0_BYTES);
            blob[100]++;
            if (model_chain_init(&chain, blob, sizeof blob) != -2) return 4;
            return chain.status != MODEL_DAMAGED_BLOB || model_chain_run(&chain) != -2;
        }}"""
    written = np.frombuffer(run_firmware("c99", tmp_path, main, build=Build(("-O0",))), np.int8)
    runs = [[written[:-4].reshape(1, 24, 24, 1)]]
    assert reference(model, runs)[0][0].tobytes() != written[-4:].tobytes()
    assert reference(other, runs)[0][0].tobytes() == written[-4:].tobytes()


def test_the_command_keeps_to_the_options_of_the_export(tmp_path):
    graph = read_bytes(DEMO_MODEL.read_bytes())
    (name,) = (graph.public_name(tensor) for tensor in graph.subgraphs[0].inputs)
    shape = ",".join(map(str, (2, *graph.subgraphs[0].inputs[0].shape[1:])))
    options = [
        "--arithmetic",
        "tflm-single-rounding",
        "--input-shape",
        f"{name}={shape}",
        "--slice-work",
        "50K",
    ]
    exported = as_json("export", DEMO_MODEL, "-o", tmp_path, "--updatable", "--fast-ram", "1K", *options)
    (tmp_path / "new.tflite").write_bytes(retrained(write_bytes(graph), np.random.default_rng(0)))
    arguments = ["blob", tmp_path / "new.tflite", "--for", tmp_path / "model_blob.toml", "-o"]
    made = as_json(*arguments, tmp_path / "new.blob", "--blob-version", 7)
    blob = (tmp_path / "new.blob").read_bytes()
    assert (made["bytes"], made["architecture"]) == (exported["blob_bytes"], exported["architecture"])
    # As docs/shipping.md has it.
    header = (b"MDGB", zlib.crc32(blob[8:]), len(blob), 1, bytes.fromhex(made["architecture"]), 7, 0)
    assert struct.unpack_from("<4sIII8sII", blob) == header
    assert "will not be replaced" in refusal(*arguments, tmp_path / "model.c")


@pytest.mark.parametrize(
    "text",
    [b"", b"\xff\xfe", b"format = 1\n", b"format = 1\narchitecture = 'a'\nops = []\noptions = {ram = 'x'}"],
)
def test_a_damaged_recipe_is_named(tmp_path, text):
    (tmp_path / "model_blob.toml").write_bytes(text)
    with pytest.raises(midge.InputError, match=r"model_blob\.toml: it is no recipe"):
        blob_of(DEMO_MODEL, tmp_path)
