"""From 16-bit audio to events, in exported C."""

import numpy as np
import pytest
import soundfile

import midge
from midge import Chain, Detector, Preprocessing, Quantization
from tests.support import needs
from tests.support.devices import need_tools
from tests.support.exports import contents, run_firmware, verified_chain
from tests.support.samples import SHAPES, as_json, command, passing, refusal, save_wav

WORDS = ["silence", "unknown", "yes", "no"]

# For each size of piece: the features, the scores and the result of every run.
PIECES = """
#include "board.h"
#include "kws_chain.h"

static kws_chain_t chain;
static int16_t audio[COUNT];

int main(void)
{
    static const size_t pieces[] = {SIZES};
    const int out = midge_open("out", 1);
    midge_read(midge_open("audio", 0), audio, sizeof audio);
    for (size_t i = 0; i < sizeof pieces / sizeof *pieces; i++) {
        const int16_t *next = audio;
        size_t count = 1;
        if (kws_chain_init(NULL) != -1 || kws_chain_init(&chain) != 0) return 1;
        if (kws_chain_push(&chain, NULL, &count) != -1) return 1;
        if (*kws_chain_label(4) || *kws_chain_label(-1)) return 1;
        while ((count = (size_t)(audio + COUNT - next)) > 0) {
            count = count < pieces[i] ? count : pieces[i];
            while (kws_chain_push(&chain, &next, &count) > 0) {
                midge_write(out, chain.features, KWS_INPUT0_BYTES);
                midge_write(out, kws_output(chain.scratch, 0), KWS_OUTPUT0_BYTES);
                midge_write(out, &chain.result, sizeof chain.result);
            }
        }
    }
    return 0;
}
"""


@pytest.mark.emulated
def test_yes_and_no_give_the_desktops_features_scores_and_events_in_pieces_of_any_size(tmp_path):
    model, sizes = needs.corpus("models/tflm/micro_speech_quantized.tflite"), [1, 7, 320, 481, 10**6]
    names = ("yes", "silence", "no")
    samples = np.concatenate(
        [soundfile.read(needs.corpus(f"inputs/tflm/{name}_1000ms.wav"), dtype="int16")[0] for name in names]
    )
    path, options = save_wav(tmp_path / "a.wav", samples), Preprocessing(features="micro-speech", stride=2)
    detector = Detector(["yes", "no"], threshold=0.8, smooth=2, refractory=0.5)
    chain = Chain(preprocessing=options, labels=WORDS, detect=detector)
    midge.export_c(model, tmp_path, name="kws", target="cortex-m4", chain=chain)
    samples.tofile(tmp_path / "audio")
    main = PIECES.replace("COUNT", str(samples.size)).replace("SIZES", str(sizes)[1:-1])
    fields = [("features", "i1", 1960), ("scores", "i1", 4), ("top", "i4", 2), ("events", "i4", 5)]
    first, *others = np.frombuffer(run_firmware("cortex-m4", tmp_path, main), fields).reshape(len(sizes), -1)
    assert all(each.tobytes() == first.tobytes() for each in others)

    (echo := tmp_path / "echo.tflite").write_bytes(passing((1, 1960), "int8", Quantization(0.101716, -128)))
    for field, file in (("features", echo), ("scores", model)):
        runs = as_json("run", file, path, "--features", "micro-speech", "--stride", 2)["runs"]
        assert first[field].tolist() == [run["outputs"][0]["raw"][0] for run in runs]
    assert first["top"][:, 0].tolist() == [run["outputs"][0]["top"] for run in runs]
    heard = [
        (run["inputs"][0]["seconds"], WORDS[index], score / 2**16)
        for run, (count, index, score, *_) in zip(runs, first["events"], strict=True)
        if count
    ]
    scored = midge.evaluate(model, path, preprocessing=options, labels=WORDS, detect=detector)
    assert heard == [(each.seconds, each.label, each.score) for each in scored.detections]
    assert (heard[0][1], heard[-1][1]) == ("yes", "no")


def test_the_wake_word_firmware_is_under_thirty_lines():
    assert len((needs.ROOT / "demo/wake_word.c").read_text().splitlines()) < 30


def classifier(size, dtype="float32", quantization=None, classes=3, last=None):
    rng, b = np.random.default_rng(size), midge.GraphBuilder()
    x = b.input((1, size), dtype, quantization)
    x = b.op("DEQUANTIZE", [x], dtype="float32") if quantization else b.op("CAST", [x], dtype="float32")
    x = b.op("FULLY_CONNECTED", [x, np.float32(rng.normal(size=(classes, size)) / size), None])
    return b.build(b.op(last, [x]) if last else x)


def doubling():
    b = midge.GraphBuilder()
    return b.build(b.op("MUL", [b.input((1, 8)), 2.0]))


def heard(**options):
    return Preprocessing(sample_rate=8000, **options)


BYTES = Quantization(0.6, 20)
LIVELY = Detector([0, 1], threshold=0.3, smooth=3, refractory=0.03)
CHAINS = {
    "fixed MFCCs without an FPU": (
        "cortex-m0",
        classifier(24, "int8", BYTES),
        Chain(preprocessing=heard(features="torchaudio,fft=120,mels=12,mfcc=6,fixed", stride=1), top=3),
    ),
    "float bands with gaps between frames and between inputs": (
        "cortex-m4",
        classifier(16),
        Chain(
            preprocessing=heard(features="tensorflow,window=50,mels=8,preemphasis=0.9", hop=70, stride=3),
            head="logits",
            detect=LIVELY,
        ),
    ),
    "a waveform, and a lone logit": (
        "c99",
        classifier(64, "int16", Quantization(3 / 2**15), classes=1),
        Chain(preprocessing=heard(range=(-1, 3), stride=24), detect=LIVELY),
    ),
    "a model for a front end": (
        "c99",
        classifier(32, "int8", Quantization(2 / 127), last="LOGISTIC"),
        Chain(preprocessing=heard(front_end=doubling(), hop=5), detect=Detector([2], 0.5, refractory=0)),
    ),
}


@pytest.mark.emulated
@pytest.mark.parametrize(("target", "model", "chain"), CHAINS.values(), ids=CHAINS)
def test_chains_equal_the_desktop(target, model, chain, tmp_path):
    noise = np.random.default_rng(0).uniform(-1, 1, 2000) * np.linspace(0, 1, 2000)
    path = save_wav(tmp_path / "a.wav", noise, 8000)
    assert verified_chain(model, tmp_path, target, chain, [path]).runs > 8


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("sample_count = FRAME - HOP;", "sample_count = FRAME - HOP; chain->samples[0]++;", "the input"),
        ("score = scores[best[rank]];", "score = 0 * *scores;", "the result"),
    ],
)
def test_a_fault_in_the_chain_fails_verifying_and_the_self_test(right, wrong, words, tmp_path, monkeypatch):
    from midge.tools.chain import source

    render = source.render
    monkeypatch.setattr(
        source, "render", lambda *names, **values: render(*names, **values).replace(right, wrong)
    )
    with pytest.raises(midge.VerifyError, match=f"in run ., on made-up data, {words} differs") as caught:
        verified_chain(classifier(8, "int16"), tmp_path, "c99", Chain(preprocessing=heard(stride=4)))
    assert caught.value.result.verification.self_test is False
    assert not contents(tmp_path)


@pytest.mark.emulated
def test_check_counts_the_whole_chain(tmp_path):
    model, target = classifier(24, "int8", BYTES), need_tools("cortex-m4")
    chain = Chain(preprocessing=heard(features="torchaudio,fft=128,mels=8", stride=2))
    whole, alone = midge.check(model, chain=chain), midge.check(model, measure=False)
    exported = midge.export_c(model, tmp_path, target=target, chain=chain)
    assert whole.ram_bytes == exported.chain_bytes + exported.stack_bytes > alone.ram_bytes + 2 * 128
    assert whole.measured_stack_bytes < whole.stack_bytes

    parts = midge.profile(model, target=target, chain=chain)
    stages = sum(stage.calls * stage.profile.instructions for stage in parts.stages)
    cost = whole.chain
    assert 1 < cost.instructions / (parts.instructions + stages) < 1.2
    assert cost.instructions > cost.sensor_instructions > 0.9 * stages
    assert cost.cycles_a_second == cost.estimated_cycles * 8000 / 128 > cost.instructions_a_second

    estimate = midge.check(model, chain=chain, measure=False, ram=whole.ram_bytes - 1)
    assert not estimate.fits and estimate.chain.instructions is None
    assert abs(estimate.flash_bytes - whole.flash_bytes) < estimate.flash_error_bytes
    with pytest.raises(midge.BudgetError):
        midge.export_c(model, tmp_path, target=target, chain=chain, ram=whole.ram_bytes - 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--resize crop", "needs a sensor"),
        ("--frame 64x64", "Add --camera"),
        ("--camera gray --frame 64", "not a width and a height"),
        ("--camera gray --frame 64x48", "Give --resize"),
        ("--camera yuyv --frame 63x48 --resize crop", "even number"),
        ("--camera gray --frame 9000x48 --resize crop", "at most 4096"),
        ("--camera gray --range 0,255", "do not fit what the model"),
        ("--camera gray --stride 2", "--stride cannot apply"),
        ("--camera gray --detect 1", "needs a --rate"),
        ("--camera gray --features mlperf-kws", "cannot go through a front end"),
        ("--camera gray --self-test --input a.wav", "tried on images"),
        ("--sample-rate 16000", "takes features"),
        ("--features mlperf-kws,mfcc=24 --rate 5", "cannot apply to audio"),
        ("--top 5", "has 4 classes"),
        ("--threshold 0.5", "Add --detect"),
        ("--detect cat --rate 1", "no class 'cat'"),
        ("--overlap 0.5", "Add --boxes"),
        ("--boxes yolov3", "needs the --anchors"),
        ("--boxes yolov8", "takes [1, values, boxes]"),
        ("--boxes fomo --detect 1", "for classifiers"),
    ],
)
def test_bad_options_are_refused(options, words, tmp_path):
    assert words in refusal("export", SHAPES, "-o", tmp_path, *options.split())
    assert not contents(tmp_path)


def test_an_export_without_a_chain_removes_the_files_of_one(tmp_path):
    for options, count in ((["--chain"], 8), ([], 4)):
        assert command("export", SHAPES, "-o", tmp_path, *options).exit_code == 0
        assert len(contents(tmp_path)) == count
