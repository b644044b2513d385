"""Times `invoke()` on whole models, beside LiteRT with XNNPACK and the TFLM wheel.

Each model's outputs are first compared with TFLM's or, where it has a finding, the reference engine's.
"""

import argparse
import math
import statistics
from collections import Counter, defaultdict
from pathlib import Path

import midge
from benchmarks.peak import peak_loop
from benchmarks.timing import interpreters, least_microseconds, random_input
from midge.api.model import load_program
from midge.compiler.pipeline import without_dead_filters
from midge.engines.jit import host_cpu
from midge.ops import count_macs
from midge.passes import fold_padding, free_float_order
from midge.steps import Conv, walk
from midge.targets import host_target
from tests.support import engines, oracles
from tests.support.harness import assert_same_runs
from tests.support.needs import CORPUS, HEADLINE_MODELS, corpus_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: the five int8 MLPerf Tiny models")
    parser.add_argument("--corpus", action="store_true", help="every model of the corpus that LiteRT runs")
    parser.add_argument("--isa", choices=midge.supported_isas(), default=midge.supported_isas()[0])
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1, help="for midge and for XNNPACK")
    arguments = parser.parse_args()
    if arguments.corpus:
        paths = [CORPUS / row["path"] for row in corpus_table("index.tsv") if row["litert"] == "ok"]
        paths += sorted(CORPUS.glob("converted/*_f32.tflite"))
    else:
        paths = arguments.models or [CORPUS / f"models/mlperf-tiny/{name}.tflite" for name in HEADLINE_MODELS]

    print(f"{host_cpu()}, {arguments.isa}; least microseconds, and midge's speed as a ratio")
    print(f"{'model':<40}{'kind':<18}{'midge':>9}{'XNNPACK':>9}{'/XNNPACK':>10}{'/TFLM':>8}{'of peak':>9}")
    ratios = defaultdict(dict)
    with_tflm = not (
        arguments.corpus or arguments.models
    )  # it runs again on an input that it has overwritten
    for path in paths:
        try:
            kind, *figures = measure(path, arguments.isa, arguments.rounds, with_tflm, arguments.threads)
        except midge.MidgeError as error:
            print(f"{path.stem[:39]:<40}not run: {str(error).splitlines()[0]}")
        else:
            ratios[kind][path] = figures

    print("\nGeometric means")
    for kind, figures in sorted(ratios.items()):
        over_xnnpack, over_tflm = map(statistics.geometric_mean, zip(*figures.values(), strict=True))
        slowest = min(figures, key=figures.get)
        tflm = f", {over_tflm:.0f}x TFLM" if with_tflm else ""
        print(
            f"{kind}, {len(figures)} models: {over_xnnpack:.2f}x XNNPACK{tflm}; "
            f"the least is {figures[slowest][0]:.2f}x, for {slowest.stem}"
        )


def measure(path, isa, rounds, with_tflm, threads):
    """Prints a row. Returns the model's kind, and midge's speed over XNNPACK's and over TFLM's."""
    model, program = path.read_bytes(), load_program(path)
    kind, inputs = kind_of(program), inputs_for(program)
    invokes = interpreters(model, inputs, isa, not program.findings, threads)  # TFLM may hang on those
    judge = oracles.tflm if "tflm" in invokes else engines.reference
    assert_same_runs(
        [engines.outputs_of(midge.load(model, isa=isa, threads=threads).run(*inputs))], judge(model, [inputs])
    )
    if not with_tflm:
        invokes.pop("tflm", None)
    peak_macs = 0
    if kind == "int8" and isa != "generic":
        invokes["peak"], peak_macs = peak_loop(isa)
    times = defaultdict(lambda: float("nan"), least_microseconds(invokes, rounds))
    ours = times["midge"]
    share = live_macs(program, isa) / ours / (peak_macs / times["peak"])
    over_xnnpack, over_tflm = times["xnnpack"] / ours, times["tflm"] / ours
    row = f"{ours:9.1f}{times['xnnpack']:9.1f}{over_xnnpack:10.2f}{over_tflm:8.0f}{share:9.0%}"
    print(f"{path.stem[:39]:<40}{kind:<18}{row.replace('nan%', '   -').replace('nan', '  -')}", flush=True)
    return kind, over_xnnpack, over_tflm


def live_macs(program, isa):
    """The model's, less those of the dead filters that midge removes."""

    def in_layers(body):
        return sum(s.output.size * math.prod(s.weights.shape[1:]) for s in body if isinstance(s, Conv))

    thinned = without_dead_filters(fold_padding(program), host_target(isa))
    return (
        sum(count_macs(op) or 0 for op in program.main.ops)
        - in_layers(program.body)
        + in_layers(thinned.body)
    )


def kind_of(program):
    """The type that does most of the multiplying, or else that of the first input."""
    program = free_float_order(program)
    layers = [step for step in walk(program.body) if isinstance(step, Conv)]
    if any(step.accumulator.is_float and not step.may_reorder for step in layers):
        return "float32, in order"
    macs = Counter()
    for op in program.main.ops:
        if count := count_macs(op):
            x, weights = (op.inputs[2], op.inputs[1]) if op.kind == "TRANSPOSE_CONV" else op.inputs[:2]
            is_hybrid = x.dtype.is_float and weights is not None and not weights.dtype.is_float
            macs["hybrid" if is_hybrid else x.dtype.name] += count
    return macs.most_common(1)[0][0] if macs else program.main.inputs[-1].dtype.name


def inputs_for(program):
    """Random, but for those that a model uses as a shape or as indices."""
    ops = program.main.ops
    shapes = {op.inputs[0]: op.outputs[0].shape for op in ops if op.kind == "TRANSPOSE_CONV"}
    inputs = []
    for tensor in program.main.inputs:
        values = random_input(tensor.shape, tensor.dtype.numpy)
        if tensor in shapes:
            values[:] = shapes[tensor]
        elif any(op.kind == "GATHER" for op in ops):
            values = abs(values) % 8
        inputs.append(values)
    return inputs


if __name__ == "__main__":
    main()
