"""An op whose own checks miss something must still be refused."""

from dataclasses import replace

import numpy as np
import pytest

import midge
from midge.dtypes import FLOAT32, INT32
from midge.formats.tflite import read_bytes
from midge.lower import prepare
from midge.steps import Combine, Conv, Pad, Pool, Routine, Scan, Switch, View, Window, WindowAxis, copy

WINDOW = Window(WindowAxis(2, 2), WindowAxis(3, 3))


def new(*shape):
    return View.new("new", FLOAT32, shape)


def contract(x, y, weights=(4, 1, 1, 4), bias=4, window=WINDOW):
    return Conv(y, x, new(*weights), new(bias), window, FLOAT32, None)


def prepare_with(make):
    """`make(x, y)` gives the one step of an op from float32[1, 2, 3, 4] to the same."""
    b = midge.GraphBuilder()
    model = b.build(b.op("CUSTOM:Careless", [b.input((1, 2, 3, 4))], shape=(1, 2, 3, 4)))

    def careless(node):
        x = node.input(0, [FLOAT32])
        return [make(x.view, node.output(x.shape, [FLOAT32]).view)]

    return prepare(read_bytes(model), custom={"CUSTOM:Careless": careless})


UNSOUND = {
    "past the end": lambda x, y: copy(y, replace(x, offset=1)),
    "before the start": lambda x, y: copy(y, replace(x, strides=(24, 12, 4, -1))),
    "no broadcast": lambda x, y: copy(y, new(3)),
    "rank": lambda x, y: copy(y, new(1, 1, 2, 3, 4)),
    "into a constant": lambda x, y: copy(View.of("constant", np.zeros(x.shape, np.float32)), x),
    "window": lambda x, y: contract(x, y, window=Window(WindowAxis(3, 2), WindowAxis(3, 3))),
    "weights": lambda x, y: contract(x, y, weights=(2, 1, 1, 4)),
    "groups": lambda x, y: contract(x, y, weights=(4, 1, 1, 3)),
    "bias": lambda x, y: contract(x, y, bias=3),
    "channels": lambda x, y: Pool(y, new(1, 2, 3, 1), WINDOW, Combine.MAX, FLOAT32, None),
    "padding": lambda x, y: Pad(y, x, (0, 0, 1, 0), 0),
    "scan": lambda x, y: Scan(y.reshape(2, 3, 4), new(2, 3, 3), False, False),
    "strided": lambda x, y: Routine("routine", None, {"x": x.transpose(3, 2, 1, 0)}, {"y": y}),
    "selector": lambda x, y: Switch(View.new("selector", INT32, (0,)), {}, []),
    "nested": lambda x, y: Switch(View.new("selector", INT32, ()), {}, [copy(y, new(3))]),
}


@pytest.mark.parametrize("make", UNSOUND.values(), ids=UNSOUND)
def test_an_unsound_step_is_refused(make):
    with pytest.raises(
        midge.ModelError, match=r"op 0 \(CUSTOM:Careless\) has tensors whose shapes do not fit"
    ):
        prepare_with(make)


def test_a_sound_step_is_taken():
    assert len(prepare_with(contract).body) == 1


def test_a_buffer_that_no_kernel_can_address_is_refused():
    with pytest.raises(midge.ModelError, match="needs a buffer of 2,147,483,648 bytes"):
        prepare_with(lambda x, y: copy(new(2**29), new(1)))
