"""What exported C promises to the firmware around it."""

import re

import numpy as np
import pytest

import midge
from midge import Quantization
from midge.export.generate import generate
from tests.ops.control.test_control import assign, read
from tests.support import layers, needs, oracles
from tests.support.devices import every_target, need_tools
from tests.support.engines import SANITIZERS, STRICT_C, prepared, run_on_host
from tests.support.exports import DEMO_MODEL, call, run_firmware
from tests.support.harness import sample_inputs
from tests.support.networks import network_case


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_clang_builds_it_cleanly_and_gets_the_same_results(dtype):
    def with_clang(model, runs):
        traps = [SANITIZERS[0].replace("address,", ""), "-fsanitize-trap=all"]  # these need no library
        return run_on_host(generate(prepared(model), self_test=True), runs, "clang", ["-O2", *traps])

    network_case(2, dtype).check(with_clang)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_it_is_usable_from_cpp(tmp_path, compiler):
    midge.export_c(DEMO_MODEL, tmp_path, name="shapes", self_test=True)
    (tmp_path / "main.cpp").write_text("""
        #define SHAPES_CLOCK() 0
        #include "shapes_cycles.h"
        alignas(SHAPES_ARENA_ALIGNMENT) static uint8_t arena[SHAPES_ARENA_BYTES];
        int main() {
            if (shapes_self_test(arena) || shapes_init(arena)) return 1;
            *static_cast<shapes_input0_t *>(shapes_input(arena, 0)) = shapes_quantize_input0(0.5f);
            return shapes_invoke(arena);
        }""")
    call("gcc", *STRICT_C, "-c", *tmp_path.glob("*.c"), cwd=tmp_path)
    call(compiler, "-std=c++11", *STRICT_C[1:], "main.cpp", *tmp_path.glob("*.o"), cwd=tmp_path)
    call(tmp_path / "a.out")


@pytest.mark.emulated
@pytest.mark.parametrize("name", [*needs.HEADLINE_MODELS, "int8", "int16"])
def test_an_integer_model_has_no_writable_globals_no_heap_and_no_floats(tmp_path, name):
    model = network_case(3, name).model() if name.startswith("int") else needs.headline(name)
    midge.export_c(model, tmp_path, target=need_tools("cortex-m0"), self_test=True)
    # An M0 has no float instructions, so any float code shows as a call.
    flags = ["-mcpu=cortex-m0", "-O2", "-nostdlib", "-r"]
    call("arm-none-eabi-gcc", *STRICT_C, *flags, *tmp_path.glob("*.c"), "-o", tmp_path / "all.o")
    symbols = [line.split()[-2:] for line in call("arm-none-eabi-nm", tmp_path / "all.o").splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtRrU")
    integer_routines = r"mem(cpy|set|move)|__aeabi_(u?[il]div(mod)?|lmul|lasr|lls[lr])|__clz[sd]i2"
    assert [name for kind, name in symbols if kind == "U" and not re.fullmatch(integer_routines, name)] == []
    assert all(name.startswith("model_") for kind, name in symbols if kind in "TR")


def test_a_kept_input_serves_two_invokes(tmp_path):
    midge.export_c(DEMO_MODEL, tmp_path, keep_input=True)
    model = DEMO_MODEL.read_bytes()
    (x,), *_ = sample_inputs(model, np.random.default_rng(0))
    x.tofile(tmp_path / "in")
    main = """
        #include "board.h"
        #include "model.h"
        static uint8_t arena[MODEL_ARENA_BYTES] __attribute__((aligned(16)));
        int main(void) {
            const int out = midge_open("out", 1);
            int status = model_init(arena);
            midge_read(midge_open("in", 0), model_input(arena, 0), MODEL_INPUT0_BYTES);
            for (int turn = 0; turn < 2; turn++) {
                status |= model_invoke(arena);
                midge_write(out, model_output(arena, 0), MODEL_OUTPUT0_BYTES);
            }
            midge_write(out, model_input(arena, 0), MODEL_INPUT0_BYTES);
            return status;
        }"""
    ((y,),) = oracles.tflm(model, [[x]])
    assert run_firmware("c99", tmp_path, main) == y.tobytes() * 2 + x.tobytes()


def accumulator():
    b, scale = midge.GraphBuilder(), Quantization(0.05, 0)
    x = b.input((1, 12), "int8", scale)
    step = layers.dense(b, np.random.default_rng(0), x, 12)
    total = b.op("ADD", [step, read(b, "total", x)], quantization=scale)
    assign(b, "total", total)
    return b.build(total)


@every_target
def test_two_models_take_turns_with_one_scratch(tmp_path, target):
    models, rng = {"shapes": DEMO_MODEL.read_bytes(), "sum": accumulator()}, np.random.default_rng(0)
    results = {
        name: midge.export_c(model, tmp_path, target=target, name=name) for name, model in models.items()
    }
    assert results["sum"].state_bytes > 0 == results["shapes"].state_bytes
    runs = [sample_inputs(model, rng)[:3] for model in models.values()]
    (tmp_path / "in").write_bytes(b"".join(x.tobytes() for turn in zip(*runs, strict=True) for (x,) in turn))
    main = """
        #include "board.h"
        #include "shapes.h"
        #include "sum.h"
        #define ALIGNED __attribute__((aligned(16)))
        static uint8_t scratch[SHAPES_SCRATCH_BYTES] ALIGNED, state[SUM_STATE_BYTES] ALIGNED;
        int main(void) {
            const int in = midge_open("in", 0), out = midge_open("out", 1);
            int status = shapes_init_shared(scratch, 0) | sum_init_shared(scratch, state);
            for (int turn = 0; turn < 3; turn++) {
                midge_read(in, shapes_input(scratch, 0), SHAPES_INPUT0_BYTES);
                status |= shapes_invoke_shared(scratch, 0);
                midge_write(out, shapes_output(scratch, 0), SHAPES_OUTPUT0_BYTES);
                midge_read(in, sum_input(scratch, 0), SUM_INPUT0_BYTES);
                status |= sum_invoke_shared(scratch, state);
                midge_write(out, sum_output(scratch, 0), SUM_OUTPUT0_BYTES);
            }
            return status || sum_invoke_shared(scratch, 0) != -1 || shapes_invoke(scratch + 1) != -1;
        }"""
    expected = zip(*map(oracles.tflm, models.values(), runs), strict=True)
    assert run_firmware(target, tmp_path, main) == b"".join(y.tobytes() for turn in expected for (y,) in turn)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"), [("int8", 0.0392157, -128), ("int8", 0.25, 7), ("int16", 3e-4, 0)]
)
@pytest.mark.parametrize("target", ["c99", pytest.param("cortex-m4", marks=pytest.mark.emulated)])
def test_the_headers_quantize_helper_equals_midges(tmp_path, target, dtype, scale, zero_point):
    b = midge.GraphBuilder()
    x = b.input((1,), dtype, Quantization(scale, zero_point))
    model = b.build(b.op("RESHAPE", [x, [1, 1]], shape=(1, 1)))
    info = midge.load(model, engine="reference").inputs[0]
    ties = ((np.arange(-300, 300) + 0.5) * np.float32(scale)).astype(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    far = np.float32([0, -0.0, 9.83, -9.83, 1e9, -1e9, 3e38, np.inf, -np.inf, np.nan])
    reals = np.concatenate([ties, *near, far])
    reals.tofile(tmp_path / "in")
    midge.export_c(model, tmp_path, target=target)
    main = f"""
        #include "board.h"
        #include "model.h"
        int main(void) {{
            const int in = midge_open("in", 0), out = midge_open("out", 1);
            for (int i = 0; i < {reals.size}; i++) {{
                float real;
                midge_read(in, &real, sizeof real);
                const model_input0_t value = model_quantize_input0(real);
                midge_write(out, &value, sizeof value);
            }}
            return 0;
        }}"""
    np.testing.assert_array_equal(
        np.frombuffer(run_firmware(target, tmp_path, main), dtype), info.quantize(reals)
    )


@pytest.mark.parametrize(
    "text", ["*/ OOPS /*", "*\\\n/ OOPS", "*??/\n/ OOPS", "\n#error OOPS\r#error OOPS", "/* é \u202e\0 \\"]
)
def test_a_tensors_name_stays_in_its_comment(tmp_path, text):
    needs.linux()
    b = midge.GraphBuilder()
    x = b.input((4,), name=text)
    y = b.tensor((4,), "float32", name=text + "y")
    b.add_op("ADD", [x, b.constant([1.0, 2.0, 3.0, 4.0], name=text + "c")], [y])
    path = tmp_path / "\n#error OOPS\n.tflite"
    path.write_bytes(b.build(y))
    files = midge.export_c(path, tmp_path, self_test=True).files
    assert all(file.read_bytes().isascii() for file in files)
    sources = [file for file in files if file.suffix == ".c"]
    call("gcc", *STRICT_C, "-fsyntax-only", *sources)
    assert "OOPS" not in call("gcc", *STRICT_C, "-E", *sources)
