import re

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from midge.compat import tflm
from midge.formats.tflite import read_file
from tests.support import control, needs, oracles
from tests.support.side_by_side import assert_same_script, raised

DEMO = str(needs.ROOT / "demo" / "shapes_int8.tflite")
PICTURE = np.random.default_rng(0).integers(-128, 128, (1, 24, 24, 1), np.int8)
ARENA = 1 << 20


def side_by_side(script):
    def test():
        assert_same_script(script, tflm, oracles.tflm_runtime())

    return test


def preserving(runtime, model):
    config = runtime.InterpreterConfig.kPreserveAllTensors
    return runtime.Interpreter.from_bytes(model, arena_size=ARENA, intrepreter_config=config)


@side_by_side
def test_the_usual_script(runtime):
    interpreter = runtime.Interpreter.from_file(DEMO)
    yield interpreter.get_input_details(0), interpreter.get_output_details(0)
    yield interpreter.set_input(PICTURE, 0), interpreter.invoke(), interpreter.get_output(0)
    yield interpreter.reset()


@side_by_side
def test_every_preserved_tensor(runtime):
    interpreter = preserving(runtime, (needs.ROOT / DEMO).read_bytes())
    interpreter.set_input(PICTURE, 0)
    interpreter.invoke()
    for tensor in read_file(DEMO).subgraphs[0].tensors:
        yield interpreter.GetTensor(tensor.index, 0)


@side_by_side
def test_scalars_and_a_float_with_a_scale(runtime):
    b = GraphBuilder()
    x = b.input((), "float32", Quantization(0.5, 1))
    interpreter = preserving(runtime, b.build(b.op("ADD", [x, x])))
    interpreter.set_input(np.float32(2), 0)
    interpreter.invoke()
    yield interpreter.get_output(0), interpreter.GetTensor(1, 0), interpreter.get_input_details(0)


@side_by_side
def test_a_reset_blanks_variables_and_does_not_call_once_again(runtime):
    b = GraphBuilder()
    x = b.input((2,), "int8", Quantization(0.1, -100))
    before = control.read(b, "total", x)
    control.call_once(b, control.initializer(b, x.quantization, total=np.int8([5, 6])))
    late = b.build([control.accumulate(b, "total", x), before])
    for model, values in ((control.running_total(), np.float32([1, 2])), (late, np.int8([-99, -98]))):
        interpreter = runtime.Interpreter.from_bytes(model, arena_size=ARENA)
        for _ in range(2):
            interpreter.reset()
            for _ in range(2):
                interpreter.set_input(values, 0)
                interpreter.invoke()
                yield interpreter.get_output(0)


@side_by_side
def test_mistakes_raise_what_scripts_catch(runtime):
    load, b = runtime.Interpreter.from_file, GraphBuilder()
    interpreter = load(DEMO)
    for values in (PICTURE[0], PICTURE.astype(np.float32), None):
        yield raised(interpreter.set_input, values, 0)
    yield raised(interpreter.get_output, 1), raised(interpreter.set_input, PICTURE, 1)
    yield raised(interpreter.GetTensor, 12, 0), raised(load, "missing.tflite"), raised(load, DEMO, ["Mine"])
    yield raised(load, DEMO, arena_size=4000)
    yield raised(runtime.Interpreter.from_bytes, b.build(b.op("CUSTOM:Mine", [b.input((2,))], shape=(2,))))


def test_an_input_that_is_set_once_serves_two_invokes():
    interpreter = tflm.Interpreter.from_file(DEMO)
    interpreter.set_input(PICTURE, 0)
    for _ in range(2):
        interpreter.invoke()
        assert (interpreter.get_output(0) == midge.load(DEMO).run(PICTURE)).all()


def test_a_tensor_whose_memory_is_reused_is_never_read():
    with pytest.raises(midge.RunError, match="needs intrepreter_config"):
        tflm.Interpreter.from_file(DEMO).GetTensor(12, 0)
    with pytest.raises(midge.RunError, match="keeps only the constants"):
        preserving(tflm, control.countdown()).GetTensor(0, 2)
    with pytest.raises(midge.InputError, match="no tensor -1"):
        preserving(tflm, control.countdown()).GetTensor(-1, 0)


def test_print_allocations_gives_the_exports_arena_and_tflms_floor(capfd, tmp_path):
    def figure(interpreter, words):
        interpreter.print_allocations()
        return int(re.search(rf"{words} (\d+) bytes", capfd.readouterr().err)[1])

    ours, theirs = (runtime.Interpreter.from_file(DEMO) for runtime in (tflm, oracles.tflm_runtime()))
    assert figure(ours, "Arena allocation total") == midge.export_c(DEMO, tmp_path).arena_bytes
    assert figure(ours, "TFLM needs more than") == figure(theirs, "Arena allocation head")
