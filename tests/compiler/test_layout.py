from dataclasses import replace

import numpy as np
import pytest

from midge import GraphBuilder, Quantization
from midge.compiler import CompileOptions, Goal, Keep, compile_program
from midge.compiler.proof import UnsoundLayout, prove
from midge.steps import Conv, Pad, walk
from midge.targets import device_target
from tests.support import corpus, layers, needs
from tests.support.engines import prepared
from tests.support.harness import Case, every_case


def compiled(build, keep=Keep.OUTPUTS):
    """With the plain kernels, which take no scratch of their own."""
    b = GraphBuilder()
    model = b.build(build(b, np.random.default_rng(0)))
    return compile_program(prepared(model), device_target("c99"), CompileOptions(keep, Goal.FLASH))


def chain_in_place(b, rng):
    x = layers.feed(b, rng, (4000,))
    for _ in range(3):
        x = b.op("RESHAPE", [layers.binary(b, rng, "ADD", x, x)], shape=(40, 100))
    return x


def widens_in_place(b, rng):
    return b.op("DEQUANTIZE", [layers.feed(b, rng, (1000,))], dtype="float32")


def trails_its_input(b, rng):
    return layers.conv(b, rng, layers.feed(b, rng, (1, 32, 32, 8)), 8)


def padded(make):
    def build(b, rng):
        x = b.input((1, 20, 20, 8), "int8", Quantization(0.05, -128))
        return make(b, rng, b.op("PAD", [x, [[0, 0], [3, 1], [0, 4], [0, 0]]]))

    return build


def branches_in_a_wasteful_order(b, rng):
    """Every wide tensor is made before any is narrowed."""
    x = layers.feed(b, rng, (1, 16))
    wide = [layers.dense(b, rng, x, 2000) for _ in range(4)]
    return [layers.dense(b, rng, tensor, 8) for tensor in wide]


def split_and_joined(b, rng):
    x = b.input((2, 1000))
    halves = [b.tensor((1, 1000)) for _ in range(2)]
    b.add_op("SPLIT", [0, x], halves, num_splits=2)
    sums = [b.op("SUM", [half, [1]], keep_dims=True) for half in halves]
    return b.op("CONCATENATION", sums, shape=(2, 1), axis=0)


PADDED = {
    "conv": padded(lambda b, rng, x: layers.conv(b, rng, x, 8, padding="VALID")),
    "pointwise": padded(lambda b, rng, x: layers.conv(b, rng, x, 8, size=(1, 1))),
    "depthwise": padded(lambda b, rng, x: layers.depthwise(b, rng, x, stride=2)),
    "max-pool": padded(lambda b, rng, x: layers.pool(b, x, "MAX_POOL_2D")),
}
BUILDS = [chain_in_place, widens_in_place, trails_its_input, branches_in_a_wasteful_order, split_and_joined]


@every_case([*(Case(build.__name__, build) for build in BUILDS), *(Case(*item) for item in PADDED.items())])
def test_a_tight_layout_still_equals_tflm(case, engine):
    case.check(engine)


@pytest.mark.parametrize(
    ("build", "most"),
    [
        (chain_in_place, 4000),
        (widens_in_place, 4000),
        (trails_its_input, 32 * 32 * 8 + 34 * 8),
        (branches_in_a_wasteful_order, 2000 + 64),
        (split_and_joined, 8000 + 8),
    ],
)
def test_the_arena_is_as_small_as_it_should_be(build, most):
    assert compiled(build).layout.arena_bytes <= most


def test_slices_and_concatenations_take_no_copies():
    assert len(compiled(split_and_joined).layout.saved_copies) == 4


@pytest.mark.parametrize("name", PADDED)
def test_padding_is_folded_into_the_next_op(name):
    assert not any(isinstance(step, Pad) for step in walk(compiled(PADDED[name]).program.body))


def test_padding_stays_where_it_counts():
    averaged = padded(lambda b, rng, x: layers.pool(b, x, "AVERAGE_POOL_2D"))
    assert isinstance(compiled(averaged).program.body[0], Pad)


def test_a_kept_input_is_not_overlapped():
    assert compiled(trails_its_input, Keep.INPUTS).layout.arena_bytes == 2 * 32 * 32 * 8


def moved(result, buffer, offset):
    return replace(result.layout, offsets=result.layout.offsets | {buffer: offset})


def test_the_proof_rejects_a_lead_that_is_too_short():
    result = compiled(trails_its_input)
    (step,) = (step for step in result.program.body if isinstance(step, Conv))
    with pytest.raises(UnsoundLayout, match=r"op 0 \(CONV_2D\) overwrites"):
        prove(moved(result, step.output.buffer, 2), result.choices, result.options.keep)


def separable(b, rng):
    x = layers.depthwise(b, rng, layers.feed(b, rng, (1, 20, 6, 16)))
    return layers.conv(b, rng, x, 16, size=(1, 1))


def test_a_kernel_that_reads_ahead_lands_on_its_own_pixel_and_on_no_later_one():
    options = CompileOptions(Keep.OUTPUTS, Goal.SPEED)
    result = compile_program(
        prepared(Case("separable", separable).model()), device_target("cortex-m4"), options
    )
    assert [list(choice.safe_offsets.values()) for choice in result.choices.values()] == [[7 * 16], [0]]
    step, offsets = result.program.body[0], result.layout.offsets
    with pytest.raises(UnsoundLayout, match="while it still reads it"):
        prove(
            moved(result, step.output.buffer, offsets[step.input.buffer] - 7 * 16 + 1),
            result.choices,
            Keep.OUTPUTS,
        )


def test_the_proof_rejects_the_loss_of_a_tensor_that_is_read_later():
    def build(b, rng):
        x = layers.feed(b, rng, (1, 64))
        return layers.binary(b, rng, "ADD", x, layers.dense(b, rng, layers.binary(b, rng, "ADD", x, x), 64))

    result = compiled(build)
    layout = moved(
        result,
        result.program.body[0].writes[0].buffer,
        result.layout.offsets[result.program.inputs[0].buffer],
    )
    with pytest.raises(UnsoundLayout, match="'input0' has been overwritten"):
        prove(layout, result.choices, result.options.keep)


def test_the_proof_rejects_a_promise_to_keep_the_input_that_the_layout_breaks():
    result = compiled(chain_in_place)
    with pytest.raises(UnsoundLayout):
        prove(result.layout, result.choices, Keep.INPUTS)


def test_a_kernels_scratch_passes_tflms_arena_only_for_speed():
    b, rng = GraphBuilder(), np.random.default_rng(0)
    model = b.build(layers.conv(b, rng, layers.feed(b, rng, (1, 4, 6, 64)), 16, size=(4, 4), padding="VALID"))
    balanced, speed = (
        compile_program(prepared(model), device_target("cortex-m4"), CompileOptions(Keep.OUTPUTS, Goal(goal)))
        for goal in ("balanced", "speed")
    )
    assert balanced.layout.scratch_bytes <= 4 * 6 * 64 + 3 * 16 < speed.layout.scratch_bytes
    assert [choice.name for choice in balanced.choices.values()] == ["dsp.lean_convolution"]


@pytest.mark.corpus
@pytest.mark.parametrize("path", corpus.model_paths())
@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55", "rv32imc"])
def test_no_real_model_needs_more_than_tflms_arena_head(path, core):
    layout = compile_program(
        prepared(needs.corpus(path)), device_target(core), CompileOptions(Keep.OUTPUTS)
    ).layout
    (row,) = (row for row in needs.corpus_table("index.tsv") if row["path"] == path)
    assert layout.scratch_bytes <= int(row["arena_head_bytes"])
