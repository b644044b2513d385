"""Models with planted faults, and devices that dump their tensors."""

import numpy as np

import midge
from midge import Quantization
from midge.formats.tflite import read_file, write_bytes
from tests.support import needs
from tests.support.exports import DEMO_MODEL

DEMO_FLOAT = needs.ROOT / "demo" / "shapes_float.tflite"
DEMO_INPUTS = needs.ROOT / "demo" / "inputs"


def edited(edit, model=DEMO_MODEL):
    """The model after `edit(subgraph)`, and with no name or signature left to pair tensors by."""
    graph = read_file(model)
    edit(graph.subgraphs[0])
    graph.signatures = []
    for tensor in graph.subgraphs[0].tensors:
        tensor.name = ""
    return write_bytes(graph)


def rescaled(index, factor, model=DEMO_MODEL):
    """As if calibration had found that op's range `factor` times as wide."""

    def scale(tensor):
        old = tensor.quantization
        tensor.quantization = Quantization(np.multiply(old.scales, factor), old.zero_points, old.axis)

    def edit(main):
        scale(output := main.ops[index].outputs[0])
        for op in main.ops:
            if op.inputs[0] is output and len(op.inputs) == 3:
                scale(bias := op.inputs[2])
                bias.data = np.round(bias.data / factor).astype(bias.data.dtype)

    return edited(edit, model)


def activations(model):
    main = (
        midge.formats.tflite.read_bytes(model) if isinstance(model, bytes) else read_file(model)
    ).subgraphs[0]
    tensors = [*main.inputs, *(tensor for op in main.ops for tensor in op.outputs)]
    return [tensor.index for tensor in tensors if tensor.dtype.name != "resource"]


def dump_runs(model, samples, skip=0, resets=False, **options):
    """Every activation after each sample but the first `skip`, stacked, by the tensor's index."""
    device = midge.load(model, engine="reference", preserve_tensors=True, **options)
    runs, indices = [], activations(model)
    for sample in samples:
        if resets:
            device.reset()
        device.run(sample)
        runs.append([device.tensor(index) for index in indices])
    return dict(zip(indices, map(np.stack, zip(*runs[skip:], strict=True)), strict=True))


def log_lines(key, values, width=32):
    content = values.tobytes()
    return [f"midge {key} {content[at : at + width].hex()}" for at in range(0, len(content), width)]
