"""Layers that a CPU with no dot instruction multiplies in a shorter way."""

import numpy as np
import pytest

from midge import Quantization
from midge.compiler import compile_program
from midge.kernels.cpu.simd.dot import SimdConvolution
from midge.kernels.cpu.simd.gemm import cheapest_blocking
from midge.targets.host import AVX2, AVX512
from tests.ops.nn.test_convolution import conv
from tests.support import oracles
from tests.support.engines import by_meaning, prepared, target_id
from tests.support.harness import Case, every_case

WINOGRAD = [
    conv((1, 8, 8, 16), 16),
    conv((2, 7, 13, 7), 19, activation="RELU6"),
    conv((1, 6, 8, 6), 3, padding="VALID"),
    conv((1, 5, 12, 9), 4),
    conv((1, 9, 17, 5), 33, size=(3, 4), stride=(1, 2)),
    conv((1, 4, 11, 9), 10, size=(3, 2), dilation=(1, 3)),
    conv((1, 10, 6, 17), 70, size=(3, 1), bias=None),
    conv((1, 43, 41, 12), 8),
    conv((1, 9, 7, 8), 12, dtype="uint8", judge=oracles.litert),
]


def heaviest(name, depth):
    """With the extreme inputs, its sums are the largest that its shape allows."""

    def build(b, rng):
        signs = np.array([1, -1, 1, -1])[:, None, None, None]
        weights = b.constant(signs * np.full((4, 3, 3, depth), 127), "int8", Quantization(1))
        x, output = b.input((1, 6, 8, depth), "int8", Quantization(1)), Quantization(depth * 1200)
        return b.op("CONV_2D", [x, weights], quantization=output, padding="VALID", stride_h=1, stride_w=1)

    return Case(name, build)


def light(kind, shape, outputs, window=()):
    """Small weights, but for some pairs on either side of the most that a saturating multiply takes."""

    def build(b, rng):
        weights = rng.integers(-20, 21, (outputs, *window, shape[-1]))
        rows = weights.reshape(outputs, -1)
        for index, pair in enumerate([(64, 64), (-64, -64), (127, -127), (65, 64), (-1, -128), (127, 127)]):
            rows[index] = 0  # so that the least error shows
            rows[index, 4 * index + 2 : 4 * index + 4] = pair
        x = b.input(shape, "int8", Quantization(1, -128))
        is_planted = np.arange(outputs) < 6
        scales = np.where(is_planted, 0.9, 0.002)
        bias = b.constant(-255 * rows.sum(axis=1) * is_planted, "int32", Quantization(scales))
        options = {"padding": "SAME", "stride_h": 2, "stride_w": 1} if window else {}
        weights = b.constant(weights, "int8", Quantization(scales))
        return b.op(kind, [x, weights, bias], quantization=Quantization(1), **options)

    return Case(f"light-{kind}-{shape}", build)


LIGHT = [
    light("FULLY_CONNECTED", (1, 130), 70),
    light("FULLY_CONNECTED", (29, 96), 16),
    light("CONV_2D", (1, 9, 9, 22), 16, window=(3, 3)),
]
FULLEST, TOO_FULL = heaviest("winograd-fullest", 1834), heaviest("winograd-too-full", 1835)
CASES = [*WINOGRAD, FULLEST, TOO_FULL, *LIGHT]
every_machine = pytest.mark.parametrize("target", [AVX2, AVX512], ids=target_id)


def _choice(case, target):
    (pair,) = compile_program(prepared(case.model()), target).choices.items()
    return pair


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_machine
@pytest.mark.parametrize("case", [WINOGRAD[1], *LIGHT], ids=lambda case: case.name)
def test_is_right_by_what_each_instruction_means(case, target):
    case.check(by_meaning(target))


@every_machine
@pytest.mark.parametrize("case", [*WINOGRAD, FULLEST], ids=lambda case: case.name)
def test_three_rows_take_half_the_multiplies(case, target):
    assert _choice(case, target)[1].name == f"{target.name}.winograd"


def test_sums_that_could_wrap_take_them_all():
    choice = _choice(TOO_FULL, AVX2)[1]
    assert (choice.name, list(choice.declined)) == ("avx2.convolution", ["avx2.winograd"])


@every_machine
@pytest.mark.parametrize("case", LIGHT, ids=lambda case: case.name)
def test_light_weights_are_multiplied_as_bytes(case, target):
    layer = SimdConvolution.on(target.simd, _choice(case, target)[0])
    assert cheapest_blocking(layer.ways_to_multiply())[1].layer.dot.saturates
