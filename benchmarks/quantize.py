"""Quantizes real models on their calibration split, beside the peers, and scores each on its test split.

python -m benchmarks.quantize [PART_OF_A_NAME ...]
python -m benchmarks.quantize --memory

ONNX Runtime quantizes the ONNX models. ai-edge-quantizer takes all, as `midge convert` writes them, if it
is installed. Each peer's model runs in the peer's own runtime.
"""

import contextlib
import importlib.util
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import midge
from midge.data import open_data
from midge.formats.tflite import read_bytes, write_bytes
from midge.graph import Signature
from tests.support import needs, oracles

IMAGENET = {"range": (0, 1), "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
INT8, INT4 = ["--activations", "int8"], ["--weights", "int4"]
# The model, its data, the scaling of its pixels, and the options that are tried beside the defaults.
CASES = [
    ("onnx/mobilenetv2_100.onnx", "imagenet_{}.csv", IMAGENET, [INT8]),
    ("onnx/mobilenetv3_small_100.onnx", "imagenet_{}.csv", IMAGENET, [INT8]),
    ("models/mlperf-tiny/pretrainedResnet.tflite", "cifar10_{}.npz", {"range": (0, 255)}, [INT8, INT4]),
    (
        "models/mlperf-tiny/pretrainedResnet_large_float.tflite",
        "cifar10_{}.npz",
        {"range": (0, 255)},
        [INT8, INT4],
    ),
    ("converted/attn_f32.tflite", "digits_{}.npz", {"range": (0, 1)}, [INT8]),
    (
        "converted/ttr_f32.tflite",
        "digits_{}.npz",
        {"range": (0, 1), "mean": (0.1307,), "std": (0.3081,)},
        [INT8],
    ),
]


def with_midge(model, data, scaling, options, output):
    """The account, with the seconds and the most MB that the command took. Those count this process's too."""
    options = [*options, *(f"--{name}={','.join(map(str, x))}" for name, x in scaling.items())]
    command = [sys.executable, "-m", "midge", "quantize", model, data, "-o", output, "--json", *options]
    start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.PIPE)
    account, (_, _, usage) = json.load(process.stdout), os.wait4(process.pid, 0)
    return account, time.perf_counter() - start, usage.ru_maxrss / 1024


def inputs_of(model, data, scaling):
    dataset = open_data(data, midge.load(model, engine="reference").inputs, midge.Preprocessing(**scaling))
    labels = np.array(dataset.truth.labels, int)[dataset.truth.codes]
    return [run.inputs[0] for run in dataset.runs()], labels


def with_onnx_runtime(model, calibration, test, folder):
    import onnxruntime
    from onnxruntime import quantization

    name = onnxruntime.InferenceSession(model).get_inputs()[0].name
    feeds = iter([{name: x.transpose(0, 3, 1, 2)} for x in calibration])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})
    path, unsigned = folder / "peer.onnx", quantization.QuantType.QUInt8  # signed ones saturate without VNNI
    quantization.quantize_static(model, path, reader(), per_channel=True, activation_type=unsigned)
    session = onnxruntime.InferenceSession(path)
    return [session.run(None, {name: x.transpose(0, 3, 1, 2)})[0].argmax() for x in test]


def with_ai_edge_quantizer(model, calibration, test, folder):
    from ai_edge_quantizer import quantizer, recipe

    graph = read_bytes(midge.convert(model).content if model.suffix == ".onnx" else model.read_bytes())
    main = graph.subgraphs[0]
    graph.signatures = [Signature("main", 0, {"x": main.inputs[0]}, {"y": main.outputs[0]})]  # it needs one
    peer = quantizer.Quantizer(bytearray(write_bytes(graph)), recipe.static_wi8_ai8())
    with contextlib.redirect_stdout(io.StringIO()):
        ranges = peer.calibrate({"main": [{"x": x} for x in calibration]}, num_threads=1)
        content = bytes(peer.quantize(ranges).quantized_model)
    info = midge.load(content, engine="reference").inputs[0]
    return [y[0].argmax() for y in oracles.litert(content, [[info.quantize(x)] for x in test], "AUTO")]


def compare(model, data, scaling, variants, folder):
    calibration, test = (needs.corpus(f"datasets/{data.format(split)}") for split in ("calibration", "test"))
    floats = midge.evaluate(model, test, preprocessing=midge.Preprocessing(**scaling))
    print(f"{model.stem}: float {floats.accuracy:.2%}", flush=True)
    for options in [[], *variants]:
        account, seconds, _ = with_midge(model, calibration, scaling, options, folder / "out.tflite")
        accuracy, flash = (
            midge.evaluate(folder / "out.tflite", test).accuracy,
            account["check"]["flash_bytes"],
        )
        print(
            f"  midge {' '.join(options) or 'defaults'}: {accuracy:.2%}, {account['int8_share']:.0%} of MACs "
            f"in int8, {flash:,} bytes of flash, {seconds:.0f} s. {' '.join(account['misses'])}",
            flush=True,
        )
    peers = {"ONNX Runtime": with_onnx_runtime} if model.suffix == ".onnx" else {}
    if importlib.util.find_spec("ai_edge_quantizer"):
        peers["ai-edge-quantizer"] = with_ai_edge_quantizer
    (samples, _), (inputs, labels) = (inputs_of(model, split, scaling) for split in (calibration, test))
    for name, peer in peers.items():
        try:
            print(f"  {name}: {np.mean(peer(model, samples, inputs, folder) == labels):.2%}", flush=True)
        except (RuntimeError, ValueError) as error:
            print(f"  {name} fails: {error!s:.200}", flush=True)


def memory(folder):
    table = needs.corpus("datasets/imagenet_calibration.csv")
    header, *rows = table.read_text("utf-8").splitlines()
    (folder / "ten.csv").write_text("\n".join([header, *[f"{table.parent}/{row}" for row in rows] * 10]))
    for data, count in ((table, len(rows)), (folder / "ten.csv", 10 * len(rows))):
        _, seconds, megabytes = with_midge(
            needs.corpus(CASES[0][0]), data, IMAGENET, [], folder / "out.tflite"
        )
        print(f"MobileNetV2, {count:,} samples: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)


def main(parts):
    with tempfile.TemporaryDirectory() as folder:
        if parts == ["--memory"]:
            memory(Path(folder))
        for path, *rest in CASES:
            if not parts or any(part in path for part in parts):
                compare(needs.corpus(path), *rest, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
