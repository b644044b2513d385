"""The wide kernels for CPUs other than this one. The op tests cover the ones that it can run."""

from functools import partial

import pytest

from midge.compiler import compile_program
from midge.engines import Binary
from midge.targets import host
from tests.ops.elementwise import test_arithmetic, test_quantize
from tests.ops.nn import test_convolution
from tests.ops.reduction import test_reduce
from tests.support import aarch64, corpus, layers, needs, oracles
from tests.support.engines import by_meaning, prepared, target_id
from tests.support.harness import Case, assert_same_runs, every_case

X86 = [host.AVX512_VNNI_VBMI, host.AVX512_VNNI, host.AVX_VNNI, host.AVX512, host.AVX2]
NEON = [host.NEON_DOT, host.NEON]


def every_instruction(b, rng):
    image, row = layers.feed(b, rng, (1, 9, 9, 12)), layers.feed(b, rng, (3, 200))
    return [
        layers.conv(b, rng, image, 20),
        layers.depthwise(b, rng, image, stride=2, activation="RELU", zero_point=-128),
        layers.conv(b, rng, layers.feed(b, rng, (1, 5, 5, 3), "int16"), 9),
        layers.dense(b, rng, b.input((2, 40)), 24),
        layers.binary(b, rng, "ADD", image, layers.feed(b, rng, image.shape)),
        b.op("QUANTIZE", [b.input((200,))], dtype="int8", quantization=layers.quantization(rng, "int8")),
        b.op("QUANTIZE", [row], dtype="int8", quantization=layers.quantization(rng, "int8")),
        b.op("QUANTIZE", [b.input((70,))], dtype="int16", quantization=layers.quantization(rng, "int16")),
        b.op("MEAN", [row, [1]]),
    ]


def short_runs(b, rng):
    """Of a quarter, a half and nearly the whole of a register, for each width of register."""
    rows = [layers.feed(b, rng, (1, length)) for length in (4, 7, 8, 15, 16, 24, 32, 63)]
    sums = [layers.binary(b, rng, "SUB", layers.feed(b, rng, (5, row.shape[1])), row) for row in rows]
    return sums + [b.op("LEAKY_RELU", [row], alpha=0.3) for row in rows]


SHORT_RUNS = Case("short-runs", short_runs)
EVERY_INSTRUCTION = Case("every-instruction", every_instruction)
CASES = [
    case for ops in (test_convolution, test_arithmetic, test_quantize, test_reduce) for case in ops.CASES
]
OTHER_CPUS = {
    **{f"like-{target_id(target)}": by_meaning(target) for target in (host.AVX512_VNNI_VBMI, host.AVX_VNNI)},
    **{target.name: partial(aarch64.emulated, target) for target in NEON},
}
every_other_cpu = pytest.mark.parametrize("engine", OTHER_CPUS.values(), ids=OTHER_CPUS)


@pytest.mark.parametrize("target", X86 + NEON, ids=target_id)
def test_the_kernels_are_right_by_what_each_instruction_means(target):
    EVERY_INSTRUCTION.check(by_meaning(target))


@every_case([SHORT_RUNS])
def test_runs_shorter_than_a_register_equal_tflm(case, engine):
    case.check(engine)


@pytest.mark.parametrize("target", X86, ids=target_id)
def test_the_instructions_compile(target):
    compiled = compile_program(prepared(EVERY_INSTRUCTION.model()), target)
    chosen = {choice.name.removeprefix(f"{target.name}.") for choice in compiled.choices.values()}
    assert chosen >= {"convolution", "depthwise", "dense", "add", "quantize", "lookup"}
    # LLVM takes a name that it does not know for a function's, and leaves it to the linker.
    assert b"llvm.x86" not in Binary.of(compiled, "x86_64-unknown-linux-gnu").objects[0]


@pytest.mark.emulated
@every_other_cpu
@pytest.mark.parametrize("case", [EVERY_INSTRUCTION, SHORT_RUNS, *CASES], ids=lambda case: case.name)
def test_an_op_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.emulated
@every_other_cpu
@pytest.mark.parametrize("name", needs.HEADLINE_MODELS)
def test_a_headline_model_equals_tflm(name, engine):
    model, runs = needs.headline(name).read_bytes(), corpus.inputs_for(f"models/mlperf-tiny/{name}.tflite")
    assert_same_runs(engine(model, runs), oracles.tflm(model, runs))
