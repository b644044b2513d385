"""Exports with a fast region, the caller's buffers or slices."""

from pathlib import Path

import numpy as np
import pytest

import midge
from midge import GraphBuilder
from midge.compiler import CompileOptions, Keep, compile_program
from midge.export.emulation import Emulator
from midge.export.generate import generate
from midge.formats.tflite import read_bytes
from midge.passes import cost
from midge.steps import Conv, Workspace, run, walk
from midge.targets import device_target
from tests.support import control, layers, needs
from tests.support.device_cases import FAMILIES
from tests.support.devices import need_tools
from tests.support.engines import prepared, reference
from tests.support.exports import DEMO_MODEL, run_firmware
from tests.support.harness import Case, assert_same_runs, sample_inputs
from tests.support.networks import network_case
from tests.support.samples import refusal

FAULTED = 3


def one_large_layer(b, rng):
    x = layers.conv(b, rng, layers.feed(b, rng, (1, 2, 20, 16)), 32)
    return layers.dense(b, rng, b.op("RESHAPE", [x, [1, -1]], shape=(1, x.size)), 40)


def whole_reductions(b, rng):
    x = layers.feed(b, rng, (1, 9, 11, 12))
    pooled = layers.pool(b, x, "AVERAGE_POOL_2D", size=(9, 11), padding="VALID")
    mean = b.op("MEAN", [x, [0, 1, 2, 3]], quantization=layers.quantization(rng, "int8", 0.01))
    return [pooled, mean, b.op("REDUCE_MAX", [b.input((700,), "float32"), [0]])]


@pytest.mark.parametrize(
    ("case", "most"),
    [
        *((network_case(seed), 4000) for seed in range(3)),
        (network_case(3, "float32"), 4000),
        (Case("reductions", whole_reductions), 200),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_the_pieces_are_small_and_give_the_results_of_the_whole(case, most):
    model = case.model()
    options = CompileOptions(Keep.OUTPUTS, slice_cost=most)
    compiled = compile_program(prepared(model), device_target("cortex-m4"), options)
    program, workspace, (inputs, *_) = compiled.program, Workspace(), case.runs(model)
    steps = [step for step in walk(program.body) if step not in compiled.layout.saved_copies]
    assert any(step.whole for step in steps) and max(map(cost, steps)) <= most
    for view, values in zip(program.inputs, inputs, strict=True):
        workspace[view] = values
    run(program.body, workspace)
    assert_same_runs([[workspace[view] for view in program.outputs]], reference(model, [inputs]), exact=True)


@pytest.mark.emulated
def test_no_slice_takes_long_even_inside_one_layer():
    model, most = Case("large", one_large_layer).model(), 12_000
    options = {"target": need_tools("cortex-m4"), "slice_work": most}
    with Emulator.of(generate(prepared(model), **options)) as emulator:
        outcome = emulator.run(runs := sample_inputs(model, np.random.default_rng(0), count=1))
    assert_same_runs(outcome.outputs, reference(model, runs))
    # An instruction does at most two multiply-accumulates, and each layer has several times `most` of them.
    assert most / 4 < outcome.slice_instructions < 2.5 * most


def test_slices_cost_no_ram_where_layers_write_over_their_inputs():
    program = prepared(needs.headline("kws_ref_model"))
    whole, sliced = (generate(program, target="cortex-m3", slice_work=most) for most in (None, 100_000))
    assert sliced.compiled.layout.arena_bytes <= whole.compiled.layout.arena_bytes * 1.02


def test_a_bound_that_cannot_be_kept_is_refused_with_one_that_can(tmp_path):
    b = GraphBuilder()
    model = b.build([b.op("CUMSUM", [b.input((1, 500), "float32"), 1])])
    with pytest.raises(
        midge.InputError, match=r"op 0 \(CUMSUM\) cannot be cut into pieces of less than 4,000"
    ):
        midge.export_c(model, tmp_path, slice_work=3999)
    midge.export_c(model, tmp_path, slice_work=4000)
    for options, cause in (
        (["--slice-work", "1"], "would be more than 2,048"),
        (["--slice-work", "0"], "must be above 0"),
        (["--fast-ram", "quick"], "is not a number of bytes"),
        (["--updatable", "--vendor", "esp-nn"], "no blob could update them"),
        (["--tflm-header", "a b"], "is not a C identifier"),
    ):
        assert cause in refusal("export", DEMO_MODEL, "-o", tmp_path, *options)


def test_the_fast_region_takes_the_hottest_buffers_that_fit():
    program = prepared(DEMO_MODEL)
    plain = generate(program, target="cortex-m4").compiled.layout.scratch_bytes
    sizes = {}
    for capacity in (1000, plain):
        compiled = generate(program, target="cortex-m4", fast_ram=capacity).compiled
        slow, fast, _ = compiled.layout.regions
        sizes[capacity] = slow.size
        assert 0 < fast.size <= capacity
        # Each product of a convolution reads the scratch into which its inputs were copied.
        for step, choice in compiled.choices.items():
            own = [view for view in choice.kernel.views.values() if view not in (*step.reads, *step.writes)]
            assert not isinstance(step, Conv) or all(view.buffer in fast.homes for view in own)
    assert sizes[plain] == 0 < sizes[1000] <= plain


def awkward_outputs(b, rng):
    """An input, one tensor twice, a slice of it, and what a loop and a variable give."""
    x = layers.feed(b, rng, (1, 4, 6, 8))
    y = layers.conv(b, rng, x, 8)
    part = b.op("SLICE", [y, [0, 1, 0, 0], [1, 2, 6, 8]])
    real = b.input((40,), "float32")
    (doubled,) = control.loop(b, [real], 3, lambda b, value: [b.op("ADD", [value, value])])
    return [x, y, y, part, doubled, control.accumulate(b, "total", real)]


@pytest.mark.parametrize(
    ("target", "options"),
    [
        pytest.param("c99", {"updatable": True, "keep_input": True}, marks=pytest.mark.slow),
        pytest.param("rv32imc", {"caller_buffers": True}, marks=pytest.mark.emulated),
    ],
)
def test_the_options_work_together(tmp_path, target, options):
    model = Case("awkward", awkward_outputs).model()
    options |= {"fast_ram": 200, "slice_work": 300, "self_test": True, "verify": True}
    result = midge.export_c(
        model, tmp_path, target=need_tools(target), cflags="-O1 -Wall -Wextra -Werror", **options
    )
    assert result.verification.self_test and 0 < result.fast_bytes <= 200


@pytest.mark.slow
def test_the_plain_api_stays_and_bad_buffers_are_refused(tmp_path):
    midge.export_c(DEMO_MODEL, tmp_path, caller_buffers=True, fast_ram=1000, slice_work="100K")
    main = """
        #include <string.h>
        #include "board.h"
        #include "model.h"
        static uint8_t arena[MODEL_ARENA_BYTES] __attribute__((aligned(16)));
        static uint32_t spare[MODEL_INPUT0_BYTES];
        int main(void) {
            model_context_t good, bad[7];
            model_context_use_arena(&good, arena);
            for (int i = 0; i < 7; i++) bad[i] = good;
            bad[0].inputs[0] = NULL;
            bad[1].inputs[0] = (uint8_t *)spare + 2;
            bad[2].inputs[0] = bad[2].outputs[0] = spare;
            bad[3].outputs[0] = (uint8_t *)good.scratch + MODEL_CONTEXT_SCRATCH_BYTES - 4;
            bad[4].fast_scratch = NULL;
            bad[5].fast_scratch = good.scratch;
            for (int i = 0; i < 6; i++) if (model_context_invoke(&bad[i]) != -1) return 1;
            if (model_context_init(&bad[0]) != 0 || model_context_init(NULL) != -1) return 2;
            /* An init abandons an inference, and a slice that does not exist is refused. */
            if (model_context_init(&good) || model_context_invoke_slice(&good) != MODEL_UNFINISHED) return 5;
            if (model_context_init(&good) || good.next_slice != 0) return 6;
            bad[6].next_slice = 1 << 20;
            if (model_context_invoke_slice(&bad[6]) != -1) return 7;
            memset(model_input(arena, 0), 7, MODEL_INPUT0_BYTES);
            if (model_init(arena) || model_invoke(arena)) return 4;
            midge_write(midge_open("out", 1), model_output(arena, 0), MODEL_OUTPUT0_BYTES);
            return 0;
        }"""
    (inputs, *_), model = sample_inputs(DEMO_MODEL.read_bytes(), np.random.default_rng(0)), DEMO_MODEL
    assert run_firmware("c99", tmp_path, main) == reference(model, [[inputs[0] * 0 + 7]])[0][0].tobytes()


def check_fences(folder, target, model):
    midge.export_c(model, folder, target=need_tools(target), caller_buffers=True)
    main = read_bytes(model).subgraphs[0]
    sizes = [tensor.nbytes for tensor in main.inputs + main.outputs]
    defines = [f"PORT_SIZES={','.join(map(str, sizes))}", f"ROOM={max(sizes) // 32 * 32 + 96}"]
    firmware = Path(__file__).with_name("fenced_main.c").read_text()
    inputs = [
        (np.arange(t.nbytes) * 37 % 61).astype(np.uint8).view(t.dtype.numpy).reshape(t.shape)
        for t in main.inputs
    ]
    expected = b"".join(each.tobytes() for each in inputs + reference(model, [inputs])[0])
    assert run_firmware(target, folder, firmware, defines, status=FAULTED) == expected * 2


@pytest.mark.emulated
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_kernels_keep_inside_the_callers_buffers_and_leave_the_inputs(tmp_path, target):
    case = Case("fenced", lambda b, rng: [layer(b, rng) for layer in FAMILIES.values()])
    check_fences(tmp_path, target, case.model())
