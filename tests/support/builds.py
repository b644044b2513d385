"""The build matrix: two models that reach every kernel class, and the flags of real firmware projects."""

from dataclasses import replace
from functools import cache
from itertools import cycle, islice

import numpy as np
import pytest

from midge import InputError, Quantization
from midge.export.emulation import BOARDS, Build, Emulator
from midge.export.generate import generate
from tests.support import layers, needs, op_cases
from tests.support.devices import need_tools
from tests.support.engines import prepared, reference
from tests.support.harness import Case, assert_same_runs


def _integer_layers(b, rng):
    """Each has an input of its own. Rows of odd lengths make for unaligned words."""

    def feed(*shape, dtype="int8"):
        return layers.feed(b, rng, shape, dtype)

    def cut(x, start, *shape):
        part = b.op("SLICE", [x, [start], [int(np.prod(shape))]])
        return b.op("RESHAPE", [part, list(shape)], shape=shape)

    short = b.input((1, 19), "int8", (long := feed(1, 37)).quantization)
    return [
        layers.conv(b, rng, feed(1, 5, 6, 3), 7, stride=2),
        layers.conv(b, rng, feed(1, 3, 3, 144), 8, size=(1, 1), activation="RELU"),
        layers.conv(b, rng, feed(1, 4, 3, 4, dtype="int16"), 4),
        layers.depthwise(b, rng, feed(1, 4, 5, 16)),
        layers.depthwise(b, rng, cut(feed(99), 3, 1, 3, 4, 8), size=(2, 1), padding="VALID"),
        layers.dense(b, rng, feed(1, 40), 8),
        layers.dense(b, rng, feed(2, 45), 6),
        layers.dense(b, rng, feed(2, 9, dtype="int16"), 5),
        layers.conv(b, rng, feed(1, 2, 3, 5), 7, weights="int4"),
        layers.depthwise(b, rng, feed(1, 2, 3, 8), weights="int4"),
        layers.dense(b, rng, feed(1, 32), 9, weights="int4"),
        layers.depthwise(b, rng, feed(1, 2, 3, 8, dtype="int16"), activation="RELU"),
        layers.pool(b, feed(1, 4, 4, 21), "MAX_POOL_2D"),
        b.op("MEAN", [feed(1, 3, 3, 43), [1, 2]], quantization=layers.quantization(rng, "int8", 0.03)),
        b.op("CUMSUM", [feed(1, 9, 9), 1], quantization=layers.quantization(rng, "int8", 0.5)),
        layers.binary(b, rng, "ADD", feed(2, 23), feed(2, 23)),
        b.op("LOGISTIC", [feed(67)], quantization=Quantization(2**-8, -128)),
        b.op("CONCATENATION", [short, long], axis=1),
        layers.softmax(b, feed(2, 9)),
        op_cases.rfft(b, (32,), 32),
        op_cases.auto_scale(b, 9),
        op_cases.matmul(b, rng, "int16", 2, 5, 3),
        op_cases.svdf(b, rng, "int8", 5),
    ]


def _float_layers(b, rng):
    """Sums that a fused multiply-add would change, divisions, and roundings by a magic number."""
    x = b.input((1, 4, 4, 3))
    y = layers.dense(b, rng, layers.conv(b, rng, x, 5), 7)
    bytes_ = b.op("QUANTIZE", [y], dtype="int8", quantization=Quantization(0.0137, 3))
    return [
        y,
        layers.softmax(b, y),
        *(b.op(kind, [y]) for kind in ("TANH", "ROUND", "SQRT")),
        b.op("DIV", [y, [3.0]]),
        bytes_,
        b.op("DEQUANTIZE", [bytes_], dtype="float32"),
    ]


CASES = {"integer": Case("integer", _integer_layers), "float": Case("float", _float_layers)}

LEVELS = ["-O0", "-Og", "-O1", "-O2", "-O3", "-Os", "-Oz", "-Ofast"]
SHIFTS = [0, 2, 6]  # which also put the constants at 0, 1 and 3 bytes past a word
NEWEST_CLANG = "clang-22"

# Groups of flags that can go in one build.
_GROUPS = {
    "sections": "-ffunction-sections -fdata-sections -g -fno-common -DKERNEL -DHELPER -DWEIGHTS -Dlinux",
    "instrumented": "-fstack-protector-all -finstrument-functions --coverage -ffunction-sections",
    "registers": "-fPIC -fno-omit-frame-pointer -ffunction-sections",
    "lto": "-flto -ffunction-sections -fdata-sections",
    "dialect": "-funsigned-char -fshort-enums -fwrapv -fno-builtin -ffp-contract=fast -fdata-sections",
    "warnings": "-pedantic -Wshadow -Wundef -Wmissing-prototypes -Wstrict-prototypes -Wdouble-promotion",
    "c++": "-x c++ -std=c++11 -fno-exceptions -pedantic",
    "aligned": "-ffunction-sections -fdata-sections",
}
# With the last, the harness traps unaligned loads. Old clangs take that for granted, and are told otherwise.
_ARM_FLAGS = {
    ("registers", "gcc"): "-msingle-pic-base -mpic-register=r9 -mno-pic-data-is-text-relative",
    ("registers", "clang"): "-ffixed-r9 -munaligned-access",
    ("dialect", "gcc"): "-ffixed-r9 -mpure-code",
    ("dialect", "clang"): "-munaligned-access",
    ("sections", "gcc"): "-mlong-calls",
    ("sections", "clang"): "-mlong-calls -munaligned-access",
    ("aligned", "gcc"): "-mno-unaligned-access",
    ("aligned", "clang"): "-mno-unaligned-access",
}


def compilers_for(target):
    return ["gcc"] if target == "xtensa" else ["gcc", "clang", NEWEST_CLANG]


def build_of(target, compiler, level, group, shift):
    family = compiler.partition("-")[0]
    flags = [level, *_GROUPS[group].split()]
    if target.startswith("cortex"):
        flags += _ARM_FLAGS.get((group, family), "").split()
    if target == "cortex-m0":  # it has no unaligned loads to allow
        flags = [flag for flag in flags if flag != "-munaligned-access"]
    if group == "lto" and family == "gcc":
        flags.append("-flto-partition=max")  # each function apart from every other
    if group == "lto" and compiler == "clang":  # it cannot link bare metal that way
        compiler = NEWEST_CLANG
    if level == "-Ofast" and family == "clang":
        flags[:1] = ["-O3", "-ffast-math"]  # its own name for that
        flags += ["-Wno-overriding-t-option"] * (compiler == "clang")  # of a later -fno-fast-math
    return Build(tuple(flags), () if compiler == "gcc" else (compiler,), shift)


def every_build(target):
    return [
        build_of(target, compiler, level, group, shift)
        for compiler in compilers_for(target)
        for level in LEVELS
        for group, shift in zip(_GROUPS, islice(cycle(SHIFTS), LEVELS.index(level), None), strict=False)
    ]


def covering_builds(target):
    """With gcc and with a clang: every level and every group, which each target pairs in another way."""
    turn, clangs = list(BOARDS).index(target), compilers_for(target)[1:]
    return [
        build_of(
            target, names[(index + turn) % len(names)], LEVELS[(index + offset) % 8], group, SHIFTS[index % 3]
        )
        for offset, names in ((turn, ["gcc"]), (turn + 3, clangs))
        for index, group in enumerate(_GROUPS if names else ())
    ]


@cache
def exported(name, target):
    model = CASES[name].model()
    runs = CASES[name].runs(model)[1:]
    return generate(prepared(model), target=need_tools(target)), runs, reference(model, runs)


def check(name, target, build):
    """A build with fast maths must stop a model with floats. Any other must be exact."""
    if name == "float" and {"-Ofast", "-ffast-math"} & set(build.flags):
        with pytest.raises(InputError, match="Add -fno-fast-math"):
            check_exact(name, target, build)
        build = replace(build, flags=(*build.flags, "-fno-fast-math"))
    check_exact(name, target, build)


def check_exact(name, target, build):
    """The build gives the reference engine's bits, within the stack that the header promises for it."""
    if build.compiler:
        needs.program(build.compiler[0])
    export, runs, expected = exported(name, target)
    with Emulator.of(export, build=build) as emulator:
        outcome = emulator.run(runs)
    assert_same_runs(outcome.outputs, expected, exact=True)
    if outcome.stack_bytes and "--coverage" not in build.flags:
        is_optimized = {"-O1", "-O2", "-Os", "-Oz"} & set(build.flags)
        assert outcome.stack_bytes <= (export.stack.optimized if is_optimized else export.stack.any_level)
