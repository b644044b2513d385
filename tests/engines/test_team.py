"""Threads that share the layers of one inference."""

import multiprocessing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import midge
from midge.compat.litert import Interpreter
from midge.compiler import compile_program
from midge.emit.llvm_calls import parallel_loop
from midge.engines.jit import core_count
from midge.targets import host
from tests.support import engines, layers, needs
from tests.support.harness import Case, assert_same


def large_layers(dtype):
    def build(b, rng):
        x = layers.conv(b, rng, layers.feed(b, rng, (2, 45, 37, 3), dtype), 24, activation="RELU")
        y = layers.depthwise(b, rng, layers.conv(b, rng, x, 20, size=(1, 1)), size=(5, 5), stride=(1, 2))
        return [layers.conv(b, rng, y, 9), layers.dense(b, rng, layers.feed(b, rng, (29, 300), dtype), 200)]

    return Case(f"large-{dtype}", build)


INT8, INT16, FLOATS = map(large_layers, ("int8", "int16", "float32"))


@pytest.mark.parametrize(("case", "threads"), [(INT8, 2), (INT8, 7), (INT16, 3), (FLOATS, 4)])
def test_shared_layers_equal_tflms(case, threads):
    case.check(partial(engines.native, replace(host.host_target(), threads=threads)))


@pytest.mark.parametrize("target", [host.AVX512_VNNI, host.AVX2, host.NEON], ids=engines.target_id)
def test_each_large_layer_is_shared_and_pays_for_no_clamp(target):
    choices = compile_program(engines.prepared(INT8.model()), replace(target, threads=3)).choices
    kernels = [choice for step, choice in choices.items() for _ in step.parts]
    assert [(bool(parallel_loop(each.kernel.function)), each.clamps) for each in kernels] == [(True, 0)] * 5


def test_threads_change_no_bit_of_a_float_however_often_it_runs():
    (inputs, *_), model = FLOATS.runs(FLOATS.model()), midge.load(FLOATS.model(), threads=2)
    expected = midge.load(FLOATS.model()).run(*inputs)
    batches = model.run_batch(*(np.stack([x] * 5) for x in inputs))
    for outputs in [*(model.run(*inputs) for _ in range(200)), *zip(*batches, strict=True)]:
        for output, right in zip(outputs, expected, strict=True):
            assert_same(output, right, exact=True)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_finds_helpers_of_its_own():
    needs.linux()
    (inputs, *_), model = INT8.runs(INT8.model()), midge.load(INT8.model(), threads=2)
    expected = model.run(*inputs)[0]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(model.run(*inputs)[0], expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(("asked", "given"), [(None, 1), (-1, 1), (2, 2)])
def test_literts_num_threads_asks_for_them(asked, given):
    interpreter = Interpreter(model_content=INT8.model(), num_threads=asked)
    assert interpreter._recipe.threads == min(given, core_count())


@pytest.mark.parametrize("threads", [0, 257, 1.5, "2", None])
def test_a_wrong_count_is_refused(threads):
    with pytest.raises(midge.InputError, match="threads must be from 1 to 256"):
        midge.load(INT8.model(), threads=threads)
