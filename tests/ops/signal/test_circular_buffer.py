import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from midge.passes import reorder
from tests.support import oracles
from tests.support.engines import prepared
from tests.support.harness import Case, every_case, sample_inputs


def buffered(b, x, slots, **options):
    output = b.tensor((1, slots, *x.shape[2:]), "int8", x.quantization)
    output.is_variable = True
    b.add_op("CUSTOM:CIRCULAR_BUFFER", [x], [output], **options)
    return output


def feed(b, depth=3):
    return b.input((1, 1, 2, depth), "int8", Quantization(0.1, -9))


CASES = [
    Case("CIRCULAR_BUFFER", lambda b, rng: buffered(b, feed(b, 20), 4, cycles_max=1)),
    Case("CIRCULAR_BUFFER-no-option", lambda b, rng: buffered(b, feed(b), 5)),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def outcome(model, values):
    try:
        return model.run(values).tolist()
    except midge.RunError:
        return "waits"


@pytest.mark.parametrize(("options", "finished"), [({"cycles_max": 3}, 2), ({}, 3)])
@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_stride_in_time_ends_the_same_inferences_as_tflm(options, finished, engine):
    b = GraphBuilder()
    x = feed(b)
    model = b.build(
        b.op(
            "CONCATENATION",
            [buffered(b, x, 4, **options), buffered(b, x, 2, cycles_max=1)],
            shape=(1, 6, 2, 3),
            axis=1,
        )
    )
    ours, theirs = midge.load(model, engine=engine), oracles.tflm_interpreter(model)

    def judge(values):
        theirs.set_input(values, 0)
        return "waits" if theirs.invoke() else theirs.get_output(0).tolist()

    runs = [values for (values,) in sample_inputs(model, np.random.default_rng(0))]
    expected = [judge(values) for values in runs]
    assert len(expected) - expected.count("waits") == finished
    assert [outcome(ours, values) for values in runs] == expected


def test_state_is_not_reordered_past_an_op_that_can_end_the_inference():
    b = GraphBuilder()
    first, second = buffered(b, feed(b, 1), 4, cycles_max=2), buffered(b, feed(b, 900), 4, cycles_max=1)
    program = prepared(
        b.build(
            [
                b.op("REVERSE_V2", [first, [1]], shape=first.shape),
                b.op("SLICE", [second, [0] * 4, [1] * 4], shape=[1] * 4),
            ]
        )
    )
    assert [step.origin.index for step in reorder(program, {}).body if step.origin.index < 2] == [0, 0, 1]


def test_refuses_an_output_of_another_depth():
    b = GraphBuilder()
    model = b.build(b.op("CUSTOM:CIRCULAR_BUFFER", [feed(b)], shape=(1, 4, 2, 2)))
    with pytest.raises(midge.ModelError, match="cannot keep"):
        midge.load(model)
