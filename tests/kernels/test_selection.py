"""The op tests show that each kernel is right. These show that the tuned ones are in fact chosen."""

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support import layers, needs


@pytest.fixture(params=["avx512vnni", "avx512", "avx2"])
def isa(request):
    if request.param not in midge.supported_isas():
        pytest.skip(f"this CPU lacks the instruction set {request.param}")
    return request.param


def only_op(build, isa):
    b = GraphBuilder()
    (info,) = midge.load(b.build(build(b, np.random.default_rng(0))), isa=isa).kernels
    return info


def image(b, rng, dtype="int8"):
    return layers.feed(b, rng, (1, 9, 9, 12), dtype)


TUNED = {
    "convolution": lambda b, rng: layers.conv(b, rng, image(b, rng), 6, groups=2, dilation=2),
    "depthwise": lambda b, rng: layers.depthwise(b, rng, image(b, rng), 3, stride=2),
    "dense": lambda b, rng: layers.dense(b, rng, image(b, rng), 5),
    "add": lambda b, rng: layers.binary(b, rng, "ADD", image(b, rng), image(b, rng)),
    "multiply": lambda b, rng: layers.binary(b, rng, "MUL", image(b, rng), image(b, rng)),
    "matrices": lambda b, rng: b.op("BATCH_MATMUL", [b.input((2, 5, 7)), b.input((7, 3))]),
    "dense_at_run_time": lambda b, rng: b.op(
        "FULLY_CONNECTED", [image(b, rng), layers.feed(b, rng, (4, 12))]
    ),
    "pool": lambda b, rng: layers.pool(b, image(b, rng), "AVERAGE_POOL_2D"),
    "quantize": lambda b, rng: b.op(
        "QUANTIZE", [b.input((99,))], dtype="int8", quantization=Quantization(0.1)
    ),
    "reduce_runs": lambda b, rng: b.op("REDUCE_MAX", [image(b, rng), [1, 2]]),
    "reduce_columns": lambda b, rng: b.op("MEAN", [image(b, rng), [1]]),
    "scan_rows": lambda b, rng: b.op("CUMSUM", [image(b, rng), 3]),
    "scan_columns": lambda b, rng: b.op("CUMSUM", [image(b, rng), 1]),
}


@pytest.mark.parametrize("name", TUNED)
def test_the_tuned_kernel_is_chosen(name, isa):
    info = only_op(TUNED[name], isa)
    assert (info.kernels, info.declined) == ((f"{isa}.{name}",), {})


@pytest.mark.parametrize(("kind", "name"), [("ADD", "add"), ("LEAKY_RELU", "lookup")])
def test_bytes_that_do_not_fill_a_register_get_the_tuned_kernel(kind, name, isa):
    def op(b, rng):
        inputs = [layers.feed(b, rng, (16,)) for _ in range(2 if kind == "ADD" else 1)]
        return layers.binary(b, rng, kind, *inputs) if kind == "ADD" else b.op(kind, inputs, alpha=0.3)

    assert only_op(op, isa).kernels == (f"{isa}.{name}",)


def test_each_kernel_that_declines_says_why(isa):
    info = only_op(lambda b, rng: b.op("CONV_2D", [image(b, rng), layers.feed(b, rng, (4, 3, 3, 12))]), isa)
    assert info.kernels == ("scalar.convolve",)
    assert list(info.declined) == [f"{isa}.convolution", f"{isa}.direct_convolution"]
    assert all("not constant" in reason for reason in info.declined.values())


@pytest.mark.parametrize("name", needs.HEADLINE_MODELS)
def test_no_tuned_kernel_declines_a_layer_of_a_headline_model(name, isa):
    assert [info for info in midge.load(needs.headline(name), isa=isa).kernels if info.declined] == []
