import pickle

import numpy as np
import pytest

import midge
from midge import GraphBuilder
from tests.support import control, oracles
from tests.support.engines import host_c

CALLS = [("scale", "factor"), ("add", "term"), ("add", "term"), ("square", "x"), ("scale", "factor")]
TWOS = np.float32([2, 2])


@pytest.fixture
def calculator(engine):
    return midge.load(control.calculator(), engine=engine)


def test_signatures_share_their_variables_as_in_litert(calculator):
    oracle, rng = (
        oracles.litert_module().Interpreter(model_content=control.calculator()),
        np.random.default_rng(0),
    )
    assert calculator.signatures == ("add", "scale", "square")
    for key, name in CALLS:
        model = calculator.signature(key)
        inputs = {name: rng.normal(size=model.inputs[0].shape).astype(np.float32)}
        expected = oracle.get_signature_runner(key)(**inputs)
        assert model.run(**inputs).tolist() == expected[model.outputs[0].name].tolist()


def test_variables_pass_a_signature_that_lacks_them(calculator):
    calculator.run(TWOS)
    square = calculator.signature("square")
    square.run([1.0, 2.0, 3.0])
    assert square.signature("scale").run_batch([TWOS], stream=True).tolist() == [[204, 404]]
    assert calculator.state["total"].tolist() == [204, 404]
    square.reset()
    assert calculator.run(TWOS).tolist() == [102, 202]


@pytest.mark.parametrize("duplicate", [midge.Model.copy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_takes_the_variables_of_every_signature(calculator, duplicate):
    scale, square = calculator.signature("scale"), calculator.signature("square")
    scale.run(TWOS)
    twin = duplicate(square)
    scale.run(TWOS)
    assert twin.inputs == square.inputs
    assert twin.signature("add").run(TWOS).tolist() == [202, 402]


def test_a_missing_signature_is_refused_with_the_choices(calculator):
    with pytest.raises(midge.InputError, match=r"no signature 'divide'. It has 'add', 'scale', 'square'"):
        calculator.signature("divide")


def test_signatures_that_disagree_on_a_variable_are_refused():
    b = GraphBuilder()
    other = b.subgraph()
    other.finish({"y": control.accumulate(other, "v", other.input((3,)))}, "other")
    model = midge.load(b.build({"y": control.accumulate(b, "v", b.input((2,)))}))
    with pytest.raises(midge.ModelError, match=r"'v' is float32\[2\] in one signature and float32\[3\]"):
        model.signature("other")
    assert model.run(TWOS).tolist() == [2, 2]


def test_inputs_and_outputs_that_the_converter_reordered_go_by_signature_name():
    b = GraphBuilder()
    y, x = b.input((1,), name="serving_default_y:0"), b.input((1,), name="serving_default_x:0")
    b.build({"square": b.op("MUL", [x, x]), "same": y})
    graph = b._graph
    graph.signatures[0].inputs = {"x": x, "y": y}
    graph.subgraphs[0].outputs.reverse()
    model = midge.load(midge.formats.tflite.write_bytes(graph))
    results = model.run(x=[3.0], y=[5.0])
    assert {info.name: value for info, value in zip(model.outputs, results, strict=True)} == {
        "square": 9,
        "same": 5,
    }


def test_another_signature_is_a_finding():
    findings = midge.load(control.calculator(), signature="square").findings
    assert [str(each) for each in findings if each.op is None] == [
        "the model starts in subgraph 2 for this signature, but TFLM only ever invokes subgraph 0. "
        "Run `midge convert`, which keeps the chosen signature alone. "
        "Or else: Convert this signature into a file of its own."
    ]


def test_another_signature_is_exported():
    outputs = host_c(control.calculator(), [[TWOS], [TWOS]], signature="scale")
    assert [output.tolist() for (output,) in outputs] == [[200, 400], [400, 800]]


@pytest.mark.parametrize("target", [None, pytest.param("cortex-m4", marks=pytest.mark.emulated)])
def test_another_signature_is_profiled(target):
    layers = midge.profile(control.calculator(), signature="scale", target=target).layers
    (multiply,) = [layer for layer in layers if layer.op == "MUL"]
    assert multiply.kernels
    assert multiply.live_bytes
    assert (multiply.instructions if target else multiply.microseconds) > 0
