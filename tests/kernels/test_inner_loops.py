"""Each form of the int8 inner loops on Arm, which random layers would reach only by luck."""

import re

import numpy as np
import pytest

from midge import Quantization
from midge.dtypes import INT8
from midge.export.emulation import Emulator
from midge.export.generate import generate
from midge.fixedpoint.formulas import Clamp, Requantize
from midge.fixedpoint.scales import Multiplier
from midge.ir import evaluate
from midge.kernels.common.requantize import Requantization
from midge.kernels.common.straight_requantize import fit_lines, line_output
from midge.kernels.mcu.helium.schedule import overlapped
from tests.support import layers
from tests.support.devices import need_tools
from tests.support.engines import prepared, run_on_host
from tests.support.harness import Case


def _layers(b, rng):
    def feed(*shape):
        return layers.feed(b, rng, shape)

    def extreme(kind, channels, weight, factor, activation="RELU"):
        """Weights that are all alike, so that the sums and the pairs of products reach their bounds."""
        x = b.input((1, 3, 4, channels), "int8", Quantization(1, -128))
        shape, axis = ((4, 3, 3, channels), 0) if kind == "CONV_2D" else ((1, 3, 3, channels), 3)
        count = shape[axis]
        weights = b.constant(np.full(shape, weight), "int8", Quantization([factor] * count, 0, axis))
        biases = b.constant(np.full(count, max(0, -weight * 900)), "int32", Quantization([factor] * count))
        options = layers.window_options(activation=activation)
        return b.op(kind, [x, weights, biases], quantization=Quantization(1, -100), **options)

    return [
        layers.conv(b, rng, feed(1, 3, 3, 2), 5, size=(1, 1), activation="RELU"),
        layers.conv(b, rng, feed(1, 2, 5, 128), 9, size=(1, 1), activation="RELU"),
        layers.conv(b, rng, feed(1, 4, 4, 20), 8),
        layers.depthwise(b, rng, feed(2, 4, 5, 20), activation="RELU"),
        layers.depthwise(b, rng, feed(1, 6, 7, 16), size=(5, 5), stride=(1, 2)),
        layers.depthwise(b, rng, feed(1, 14, 1, 36), size=(11, 1), padding="VALID"),
        layers.depthwise(b, rng, feed(1, 2, 9, 12), size=(1, 6), dilation=(1, 2), activation="RELU"),
        layers.dense(b, rng, feed(2, 72), 12, "RELU", per_channel=True),
        layers.dense(b, rng, feed(1, 8), 4, per_channel=False),
        extreme("CONV_2D", 64, 127, 2**-16),
        extreme("CONV_2D", 64, 126, 2**-16, "NONE"),
        extreme("CONV_2D", 4, 1, 0.2),
        extreme("DEPTHWISE_CONV_2D", 16, -127, 2**-10),
        extreme("DEPTHWISE_CONV_2D", 16, -128, 2**-10),
    ]


CASE = Case("inner loops", _layers)
DSP_FORMS = [
    *("three_pixels_merged_straight", "three_pixels_merged_signed", "three_pixels_merged"),
    *("three_pixels_straight", "three_pixels_signed"),
    *("widen_4s", "widen_16s", "dense_row", "dense_row_shared_signed", "depthwise_dsp4_signed_5_of_5"),
    *("depthwise_dsp4_straight_paired_2_of_3_from_1_by_2_of_3", "depthwise_dsp4_signed_paired_11_of_11"),
]
FORMS = {
    "cortex-m4": DSP_FORMS,
    "cortex-m7": DSP_FORMS,
    "cortex-m55": [
        *("dot_4x2_of_16_ragged", "dot_4x2_of_128_ragged", "dot_4x2_of_192_signed", "dot_1x8_of_80_ragged"),
        *("depthwise_3x3", "depthwise_5x5_signed", "depthwise_1x11_signed", "depthwise_helium16_3_of_3"),
    ],
}


def exported(model, target):
    """For speed, so that no layer gets a lean kernel."""
    return generate(prepared(model), target=target, optimize="speed")


@pytest.mark.parametrize("target", FORMS)
def test_the_layers_reach_each_form(target):
    source = exported(CASE.model(), target).files["model.c"]
    names = {re.sub(r"_from_0_by_1_of_1$", "", name) for name in re.findall(r"carrier_of_(\w+)", source)}
    assert set(FORMS[target]) <= names


@pytest.mark.emulated
@pytest.mark.parametrize("target", FORMS)
def test_each_form_equals_tflm(target):
    def engine(model, runs):
        with Emulator.of(exported(model, need_tools(target))) as emulator:
            return emulator.run(runs).outputs

    CASE.check(engine)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_the_c_that_stands_in_for_each_form_equals_tflm(target):
    CASE.check(lambda model, runs: run_on_host(exported(model, target), runs))


@pytest.mark.parametrize(("gain", "shift"), [(1, 4), (256, 12), (2, 3)])
def test_a_straight_line_gives_tflms_output_for_every_sum(gain, shift):
    rng, found = np.random.default_rng(gain), 0
    for mantissa in [2**30, 3 * 2**29, 2**31 - 1, *rng.integers(2**30, 2**31, 37)]:
        zero_point, right = int(rng.choice([-128, -128, -3, 90])), int(rng.integers(5, 11))
        multiplier = Multiplier(np.array([mantissa]), np.array([-right]))
        formula = Requantize(multiplier, zero_point, Clamp(zero_point, 127, INT8))
        ends = np.sort(rng.integers(-100 << right, 600 << right, 2))
        lines = fit_lines(Requantization(formula, ends[:1], ends[1:]), gain, shift, np.arange(1))
        if lines is not None:
            found, (nudge, *constants) = found + 1, lines[0].astype(np.int32)
            sums = np.arange(ends[0], ends[1] + 1, dtype=np.int32)
            outputs = evaluate(lambda *args: line_output(*args, shift), sums * gain + nudge, *constants)
            np.testing.assert_array_equal(outputs.clip(zero_point), evaluate(formula, sums))
    assert found >= 38


def test_scheduling_puts_loads_between_multiplies():
    loads = [f"vldrw.32 q{n}, [r1], #16" for n in range(2)]
    multiplies = [f"vmul.i32 q{n}, q{n}, q7" for n in range(2)]
    assert overlapped([*loads, *multiplies]) == [loads[0], multiplies[0], loads[1], multiplies[1]]


@pytest.mark.parametrize(
    "pair",
    [
        ["vmul.i32 q0, q1, q1", "vldrw.32 q1, [r0]"],
        ["vmul.i32 q0, q1, q1", "vmov.i32 q0, #0"],
        ["vmladava.s8 r2, q1, q1", "strd r0, r2, [r1]"],
        ["vstrw.32 q7, [r0], #16", "add r1, r0, #4"],
        ["vstrw.32 q7, [r0]", "str r2, [r1]"],
    ],
)
def test_scheduling_moves_nothing_past_what_it_depends_on(pair):
    """The first line holds the pair's first back, so the second would go ahead of it if it could."""
    lines = ["vmul.i32 q7, q7, q7", *pair]
    assert overlapped(lines) == lines
