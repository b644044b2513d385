"""Measures twins of the headline models in other number formats, beside the int8 models themselves.

A twin has its model's shapes, and its values in the other format. It is not calibrated again.
"""

import argparse
import statistics
from typing import NamedTuple

import numpy as np

from midge import Quantization
from midge.api.model import load_program
from midge.dtypes import INT4, INT8, INT16, INT32, INT64
from midge.export.emulation import BOARDS, Emulator
from midge.export.generate import generate
from midge.formats.tflite import read_file, write_bytes
from midge.tools.trial_inputs import trial_inputs
from tests.support.needs import HEADLINE_MODELS, headline

CORES = [target for target, board in BOARDS.items() if board.machine]
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def _rescale(tensor, dtype, factor):
    """The same real values, in steps `factor` times as large."""
    tensor.dtype, tensor.data = dtype, (tensor.data / factor).round().clip(dtype.min, dtype.max)
    tensor.data = tensor.data.astype(dtype.numpy)
    tensor.quantization = Quantization(
        np.array(tensor.quantization.scales) * factor, 0, tensor.quantization.axis
    )


def with_int4_weights(graph):
    for op in graph.subgraphs[0].ops:
        if op.kind in _WEIGHTED:
            _rescale(op.inputs[1], INT4, 127 / 7)
            _rescale(op.inputs[2], INT32, 127 / 7)


def with_int16_activations(graph):
    main, factors = graph.subgraphs[0], {}
    probabilities = [op.outputs[0] for op in main.ops if op.kind == "SOFTMAX"]
    for tensor in main.tensors:
        if tensor.dtype is INT8 and tensor.data is None:
            (scale,), (zero_point,) = tensor.quantization.scales, tensor.quantization.zero_points
            factors[tensor] = max(127 - zero_point, zero_point + 128) / INT16.max
            wide = 2**-15 if tensor in probabilities else scale * factors[tensor]
            tensor.dtype, tensor.quantization = INT16, Quantization(wide)
    for op in main.ops:
        if op.kind in _WEIGHTED:
            _rescale(op.inputs[2], INT64, factors[op.inputs[0]])


FORMATS = {
    "int8": [],
    "int4": [with_int4_weights],
    "16x8": [with_int16_activations],
    "16x4": [with_int4_weights, with_int16_activations],
}


def twin(name, format):
    graph = read_file(headline(name))
    for change in FORMATS[format]:
        change(graph)
    return write_bytes(graph)


class Figures(NamedTuple):
    instructions: int
    constants: int
    arena: int


def measure(model, target):
    program = load_program(model)
    (inputs,) = trial_inputs(program, [], 1)
    export = generate(program, target=target)
    with Emulator.of(export) as emulator:
        instructions = sum(emulator.count_instructions(inputs))
        return Figures(instructions, emulator.sizes().constants, export.compiled.layout.arena_bytes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=CORES, help="all of them, if not given")
    parser.add_argument("--format", action="append", choices=list(FORMATS)[1:], help="likewise")
    options = parser.parse_args()
    print("| Core | Format | Over int8's |", " | ".join(HEADLINE_MODELS), "| Geometric mean |")
    for target in options.target or CORES:
        base = np.array([measure(twin(name, "int8"), target) for name in HEADLINE_MODELS])
        for format in options.format or list(FORMATS)[1:]:
            ratios = np.array([measure(twin(name, format), target) for name in HEADLINE_MODELS]) / base
            for field, column in zip(Figures._fields, ratios.T, strict=True):
                cells = (f"{ratio:.2f}" for ratio in (*column, statistics.geometric_mean(column)))
                print(f"| {target} | {format} | {field} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
