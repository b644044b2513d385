"""Each remedy for a dump that differs is followed on a simulated device, or its premise is shown."""

import numpy as np
import pytest

import midge
from midge import Quantization
from midge.formats.tflite import read_bytes
from tests.diff.test_dumps import (
    CLEAN,
    INFO,
    INPUT,
    PICTURE,
    REALS,
    RESULTS,
    SAMPLE,
    WRONG_INPUTS,
    causes,
    streaming_model,
    wrong_depthwise,
)
from tests.ops.nn.test_lstm import lstm
from tests.support import oracles
from tests.support.dumps import activations, dump_runs, edited
from tests.support.exports import DEMO_MODEL


def advice(result):
    return " ".join(each.text for each in result.explanations)


def constants(model):
    tensors = read_bytes(model).subgraphs[0].tensors
    return {tensor.index: tensor.data for tensor in tensors if tensor.data is not None}


def only(dump, *indices):
    return {index: dump[index] for index in indices}


@pytest.mark.parametrize(
    ("dtype", "other", "words", "shift"),
    [("int8", "uint8", "Subtract 128", -128), ("uint8", "int8", "Add 128", 128)],
)
def test_an_offset_is_cured_in_the_direction_that_is_given(dtype, other, words, shift):
    b = midge.GraphBuilder()
    model = b.build(b.op("DEQUANTIZE", [b.input((1, 32), dtype, Quantization(0.1))], dtype="float32"))
    camera = np.random.default_rng(0).integers(0, 256, (1, 32), np.uint8).view(other)
    meant = (camera.astype(int) + shift).astype(dtype)
    result = midge.diff_dump(model, dump_runs(model, [camera.astype(dtype)]), meant)
    assert causes(result) == [("offset", True)] and words in advice(result)
    assert midge.diff_dump(model, dump_runs(model, [meant]), meant).equal


@pytest.mark.parametrize("gain", [1, 1.5])  # at 1.5 a cast wraps around as well
@pytest.mark.parametrize("dumps_input", [True, False])
def test_rounding_and_clamping_cure_a_cast(gain, dumps_input):
    def diagnosed(steps):
        dump = dump_runs(DEMO_MODEL, [steps.astype(np.int32).astype(np.int8)])
        return midge.diff_dump(DEMO_MODEL, dump if dumps_input else only(dump, *RESULTS), reals)

    reals = REALS * np.float32(gain)
    steps = reals / np.float32(INFO.quantization.scales[0]) + INFO.quantization.zero_points[0]
    result = diagnosed(steps)
    assert causes(result) == [("truncated", True)] and "nearest step, and clamp" in advice(result)
    assert diagnosed(np.round(steps).clip(-128, 127)).equal


def test_copying_the_bytes_that_are_named_cures_a_short_input():
    fed = WRONG_INPUTS["short"].copy()
    assert "first 144 of its 576 bytes" in advice(
        midge.diff_dump(DEMO_MODEL, dump_runs(DEMO_MODEL, [fed]), SAMPLE)
    )
    fed.flat[144:576] = PICTURE.flat[144:576]
    assert midge.diff_dump(DEMO_MODEL, dump_runs(DEMO_MODEL, [fed]), SAMPLE).equal


def test_other_preprocessing_is_not_taken_for_a_short_copy_or_a_cast():
    meant = PICTURE.copy()
    meant[:, :4] = -128  # black rows, which any gain leaves alone
    for fed in (meant // 2 - 64, np.maximum(meant.astype(int) - 1, -128).astype(np.int8)):
        result = midge.diff_dump(DEMO_MODEL, dump_runs(DEMO_MODEL, [fed]), meant)
        assert causes(result) == [("input", False)] and "Check the preprocessing" in advice(result)


def test_a_few_scores_establish_nothing_and_more_tensors_do():
    dump = dump_runs(DEMO_MODEL, [WRONG_INPUTS["offset"]])
    doubt = advice(midge.diff_dump(DEMO_MODEL, only(dump, RESULTS[-1]), SAMPLE))
    assert doubt.startswith("It may be") and "Dump more tensors" in doubt and "Subtract" not in doubt
    assert "Subtract 128" in advice(midge.diff_dump(DEMO_MODEL, only(dump, *RESULTS), SAMPLE))


def test_dumping_the_tensors_between_and_then_the_constants_leads_to_flashing_this_model():
    flashed = edited(wrong_depthwise)
    dump = dump_runs(flashed, [PICTURE])
    assert "dump the tensors between" in advice(midge.diff_dump(DEMO_MODEL, only(dump, INPUT, RESULTS[-1])))
    second = advice(midge.diff_dump(DEMO_MODEL, dump))
    assert "or has other constants" in second and "Dump the constants too" in second
    third = midge.diff_dump(DEMO_MODEL, dump | constants(flashed))
    assert causes(third) == [("weights", True)] and "Flash this model" in advice(third)
    assert midge.diff_dump(DEMO_MODEL, CLEAN | constants(DEMO_MODEL.read_bytes())).equal


def test_with_the_right_constants_the_kernel_alone_is_blamed():
    dump = dump_runs(edited(wrong_depthwise), [PICTURE]) | constants(DEMO_MODEL.read_bytes())
    text = advice(midge.diff_dump(DEMO_MODEL, dump))
    assert text.startswith("One kernel is wrong:") and "constants" not in text


@pytest.mark.parametrize(
    ("arithmetic", "words"), [("tflm", "layout of its own"), ("tflm-single-rounding", "byte for byte")]
)
def test_flashing_is_not_advised_where_the_dumped_constants_do_not_give_the_results(arithmetic, words):
    dump = dump_runs(DEMO_MODEL, [PICTURE], arithmetic=arithmetic) | constants(edited(wrong_depthwise))
    result = midge.diff_dump(DEMO_MODEL, dump)
    assert causes(result) == [("weights", False)] and words in advice(result)


def test_a_tensor_that_the_run_overwrote_is_cured_by_dumping_it_earlier():
    late = only(CLEAN, RESULTS[-1]) | {INPUT: np.resize(CLEAN[RESULTS[2]], PICTURE.shape)}
    result = midge.diff_dump(DEMO_MODEL, late, SAMPLE)
    assert causes(result) == [("overwritten", False)] and "Dump an input before the run" in advice(result)
    assert midge.diff_dump(DEMO_MODEL, late | {"input 0": PICTURE}, SAMPLE).equal


def test_tensors_that_share_an_arena_are_cured_by_preserving_them():
    """Without the sample, nothing shows which values are right."""
    shared = {index: np.resize(CLEAN[RESULTS[0]][..., ::-1], values.shape) for index, values in CLEAN.items()}
    assert "every tensor was preserved" in advice(midge.diff_dump(DEMO_MODEL, shared))
    assert midge.diff_dump(DEMO_MODEL, CLEAN).equal


@pytest.mark.parametrize(
    ("earlier", "resets", "words"),
    [
        ([0], False, "Reset it before the first run"),
        ([4, 3], False, "Reset it before the first run"),
        ([], True, "reset it only before the first"),
    ],
)
def test_one_reset_before_the_first_run_cures_the_state(earlier, resets, words):
    def diagnosed():
        runs = []
        for sample in samples[:3]:
            if resets:
                device.reset()
            device.run(sample)
            runs.append([device.tensor(index) for index in activations(model)])
        return midge.diff_dump(model, dict(zip(activations(model), zip(*runs, strict=True), strict=True)))

    model, samples = streaming_model()
    device = midge.load(model, engine="reference", preserve_tensors=True)
    for sample in samples[earlier]:
        device.run(sample)
    assert words in advice(diagnosed())
    device.reset()
    resets = False
    assert diagnosed().equal


def test_an_lstm_may_be_at_fault_itself_and_a_reset_tells():
    rng, b = np.random.default_rng(0), midge.GraphBuilder()
    model, samples = b.build(lstm(b, rng, (1, 2, 4), 16)), rng.integers(-128, 128, (3, 1, 2, 4), np.int8)
    assert "CMSIS-NN's integer LSTM" in advice(midge.diff_dump(model, dump_runs(model, samples, resets=True)))
    assert "To tell which, reset it" in advice(midge.diff_dump(model, dump_runs(model, samples, skip=2)))
    assert midge.diff_dump(model, dump_runs(model, samples[2:])).equal


def test_an_op_that_tflm_is_known_to_get_wrong_leads_to_check():
    b = midge.GraphBuilder()
    table = b.constant(np.full((2, 8), 100), "int8", Quantization([0.1, 0.01]))
    rows = b.op("EMBEDDING_LOOKUP", [b.input((2,), "int32"), table], dtype="float32")
    model, indices = b.build(rows), np.int32([0, 1])
    ((output,),) = oracles.tflm(model, [[indices]])
    assert "`midge check` knows of" in advice(
        midge.diff_dump(model, {"input 0": indices, "output 0": output})
    )
    assert [finding.verdict for finding in midge.check(model).findings] == ["wrong"]


def test_a_kernel_that_is_off_by_one_step_is_not_called_wrong():
    last = CLEAN[RESULTS[-1]]
    result = midge.diff_dump(DEMO_MODEL, CLEAN | {RESULTS[-1]: last - np.sign(last)})
    assert causes(result) == [("rounding", False)] and "one step at most: op 8 (SOFTMAX)" in advice(result)


def test_giving_the_sample_checks_the_input_or_stands_in_for_it():
    dump = dump_runs(DEMO_MODEL, [WRONG_INPUTS["offset"]])
    assert "Give the sample too" in midge.diff_dump(DEMO_MODEL, dump).warnings[0]
    assert not midge.diff_dump(DEMO_MODEL, dump, SAMPLE).equal
    for index in (INPUT, RESULTS[-1]):
        with pytest.raises(midge.InputError, match="or give the sample"):
            midge.diff_dump(DEMO_MODEL, only(CLEAN, index))
        assert midge.diff_dump(DEMO_MODEL, only(CLEAN, index), SAMPLE).equal


def test_only_a_dequantized_tensor_is_said_to_be_one():
    with pytest.raises(midge.InputError, match="without dequantizing"):
        midge.diff_dump(DEMO_MODEL, CLEAN | {INPUT: INFO.dequantize(PICTURE)})
    with pytest.raises(midge.InputError, match="Is the dump from this model"):
        midge.diff_dump(DEMO_MODEL, CLEAN | {INPUT: PICTURE.astype(np.int16)})


def test_samples_beyond_the_dumps_runs_are_not_dropped_silently():
    result = midge.diff_dump(DEMO_MODEL, CLEAN, np.concatenate([PICTURE, PICTURE]))
    assert result.equal and "more runs than the dump's 1" in result.warnings[0]
