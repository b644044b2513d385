"""Built-in audio features. benchmarks/features.py holds them against the libraries themselves."""

import numpy as np
import pytest
import soundfile

import midge
from midge.features import Features, front_end
from tests.support import needs, oracles
from tests.support.samples import as_json, loaded, passing, read, refusal, save_wav

RATE = 16_000
TIME = np.arange(4000) / RATE
SOUND = np.int16(
    TIME**2 * 3e5 * np.sin(4e4 * TIME**2) + np.random.default_rng(0).normal(0, 30, TIME.size) * (TIME > 0.06)
)


def recording(name):
    return needs.corpus(f"inputs/tflm/{name}_1000ms.wav")


def htk(hertz):
    return 2595 * np.log10(1 + hertz / 700)


def slaney(hertz):
    return np.where(hertz < 1000, hertz * 0.015, 15 + 27 * np.log(np.maximum(hertz, 1) / 1000) / np.log(6.4))


def triangles(places, corners):
    return np.array([np.interp(places, corners[i : i + 3], [0, 1, 0]) for i in range(len(corners) - 2)]).T


def spectra(x, window, hop, length):
    return abs(np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, len(window))[::hop] * window, length))


def dct(x, count):
    """The unscaled DCT-II, by way of the FFT of the mirrored rows."""
    turns = np.exp(-0.5j * np.pi * np.arange(count) / x.shape[1])
    return (np.fft.fft(np.hstack([x, x[:, ::-1]]))[:, :count] * turns).real / 2


def tensorflow_bands(mels, low, high, length):
    return triangles(htk(np.fft.rfftfreq(length, 1 / RATE)), np.linspace(htk(low), htk(high), mels + 2))


def keyword_mfcc(x):
    bands = spectra(x, np.hanning(481)[:-1], 320, 512) @ tensorflow_bands(40, 20, 4000, 512)
    return dct(np.log(bands + 1e-6), 10) / 20**0.5


def audio_ops_mfcc(x):
    weights = tensorflow_bands(40, 20, 4000, 1024)
    weights[:2] = 0
    return dct(np.log(np.maximum(spectra(x, np.hanning(641)[:-1], 320, 1024) @ weights, 1e-12)), 10) / 20**0.5


def wake_word(x):
    power = spectra(x - 0.96875 * np.r_[0, x[:-1]], np.hamming(1024), 512, 1024) ** 2 / 1024
    return np.clip((10 * np.log10(power @ tensorflow_bands(40, 0, 8000, 1024)) + 52) / 64, 0, 1)


def decibels(x, scale, length, window, is_normalised):
    fine = np.linspace(0, RATE / 2, 10**5)
    corners = np.interp(np.linspace(0, scale(fine[-1]), 26), scale(fine), fine)
    weights = triangles(np.fft.rfftfreq(length, 1 / RATE), corners)
    weights *= 2 / (corners[2:] - corners[:-2]) if is_normalised else 1
    taper = np.pad(np.hanning(window + 1)[:-1], (length - window) // 2)
    power = spectra(np.pad(x, length // 2), taper, 200, length) ** 2
    return 10 * np.log10(np.maximum(power @ weights, 1e-10))


def librosa_mfcc(x):
    return dct(decibels(x, slaney, 512, 400, True), 13) * np.r_[1, [2**0.5] * 12] / 24**0.5


@pytest.mark.parametrize(
    ("features", "options", "formula", "fixed_error"),
    [
        ("mlperf-kws", {}, keyword_mfcc, 0.05),
        ("arm-kws", {}, audio_ops_mfcc, 0.05),
        ("mlperf-wake-word", {}, wake_word, 3e-4),
        ("librosa,fft=512,window=400,mels=24,mfcc=13", {"hop": 200, "sample_rate": RATE}, librosa_mfcc, 0.2),
        ("Torchaudio, mels=24", {"sample_rate": RATE}, lambda x: decibels(x, htk, 400, 400, False), 0.2),
    ],
)
def test_features_follow_their_formulas(features, options, formula, fixed_error, tmp_path):
    path, wanted = save_wav(tmp_path / "a.wav", SOUND), formula(SOUND / 2**15)
    for form, error in (("", fixed_error / 50), (",fixed", fixed_error)):
        (found,), _ = read(path, passing(wanted.shape), features=features + form, **options)
        assert found.reshape(wanted.shape) == pytest.approx(wanted, abs=error)


def test_the_micro_front_end_gives_the_features_of_tflms_own_model():
    model = needs.corpus("models/tflm/micro_speech_quantized.tflite").read_bytes()
    theirs = needs.corpus("models/tflm/audio_preprocessor_int8.tflite").read_bytes()
    ours = front_end(Features.parse("micro-speech", None, None), loaded(model).inputs[0])
    samples = [
        soundfile.read(recording(name), dtype="int16")[0] for name in ("silence", "yes", "noise", "no")
    ]
    frames = np.lib.stride_tricks.sliding_window_view(np.concatenate(samples), 480)[::320]
    wanted = oracles.tflm(theirs, [[frame[None]] for frame in frames])
    assert np.array_equal(midge.load(ours).run_batch(frames, stream=True), np.squeeze(wanted))


def test_the_micro_front_end_gives_other_inputs_the_values_of_training(tmp_path):
    path, options = save_wav(tmp_path / "a.wav", SOUND), {"features": "micro-wake-word", "stride": 1}
    (stored, _), (reals, _) = (
        read(path, passing((1, 40), *kind), **options)
        for kind in (("int8", midge.Quantization(0.102, -128)), ())
    )
    assert reals.max() > 20
    assert np.minimum(reals, 25.9) == pytest.approx((stored + 128.0) * 666 / 256 / 25.6, abs=0.051)


@pytest.mark.parametrize(
    ("model", "features", "word", "index"),
    [
        ("mlperf-tiny/kws_ref_model", "mlperf-kws", "yes", 9),
        ("mlperf-tiny/kws_ref_model", "mlperf-kws,fixed", "yes", 9),
        ("arm-kws/cnn_s_quantized", "arm-kws", "no", 3),
    ],
)
def test_presets_let_published_models_hear_a_word(model, features, word, index):
    found = as_json("run", needs.corpus(f"models/{model}.tflite"), recording(word), "--features", features)
    assert [run["outputs"][0]["top"] for run in found["runs"]] == [index]


def test_the_streaming_wake_word_is_heard_at_its_three_times(tmp_path):
    path = needs.corpus("inputs/mlperf-tiny/short_wav_easy10s.wav")
    events = "".join(f"{path},0,{start},{end}\n" for start, end in ((1, 1.65), (4, 4.76), (7, 7.36)))
    (tmp_path / "events.csv").write_text("file,label,start,end\n" + events)
    options = "--features", "mlperf-wake-word", "--stride", 1, "--detect", 0, "--threshold", 0.85
    found = as_json("eval", needs.headline("str_ww_ref_model"), tmp_path / "events.csv", *options)
    assert (found["hits"], found["false_accepts"]) == (3, 0)


def test_quantize_packs_the_features_for_run_profile_and_export(tmp_path):
    rng, b = np.random.default_rng(0), midge.GraphBuilder()
    scores = b.op("FULLY_CONNECTED", [b.input((1, 120)), np.float32(rng.normal(size=(3, 120))), None])
    for number in range(24):
        path = save_wav(tmp_path / "sounds" / f"{number}.wav", np.roll(SOUND, 150 * number))
    options = midge.Preprocessing(features="mlperf-kws,fixed")
    model = tmp_path / "int8.tflite"
    midge.quantize(
        b.build(scores), path.parent, model, preprocessing=options, activations="int8", max_loss=None
    )
    assert (
        as_json("run", model, path)["runs"]
        == as_json("run", model, path, "--features", options.features)["runs"]
    )
    features, head = midge.profile(model, chain=midge.Chain()).stages
    assert (features.name, features.calls, head.name, head.calls) == ("features", 12, "head", 1)
    assert "CUSTOM:MidgeLogBands" in [layer.op for layer in features.profile.layers]
    midge.export_c(model, tmp_path / "c", chain=midge.Chain())
    assert "STEP_SAMPLES 3840 " in (tmp_path / "c/model_chain.h").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("mfcc", "no features 'mfcc'"),
        ("librosa", "Give --sample-rate"),
        ("mlperf-kws --sample-rate 8000", "is for audio at 16000 Hz"),
        ("tensorflow --sample-rate 16000", "a window"),
        ("tensorflow,window=400 --sample-rate 16000", "Give --hop"),
        ("mlperf-kws,n_fft=512", "no setting 'n_fft'"),
        ("micro-speech,mfcc=10", "no setting 'mfcc'"),
        ("mlperf-kws,low=nan", "low cannot be 'nan'"),
        ("mlperf-kws,fft=490", "no prime factor above 5"),
        ("mlperf-kws,high=9000", "high <= 8000"),
        ("mlperf-kws,low=1,high=2", "no bin of the FFT"),
        ("mlperf-kws,fixed,shift=100", "do not fit 16 bits"),
        ("mlperf-kws,mfcc=7", "do not fill the input"),
        ("mlperf-kws --range -1,1", "Leave out --front-end and --range"),
        ("librosa,fft=512,mels=10,center=no --hop 320 --sample-rate 16000", "do not fit what the model"),
    ],
)
def test_bad_features_are_refused(options, words, tmp_path):
    (model := tmp_path / "a.tflite").write_bytes(passing((1, 110), "int8", midge.Quantization(0.1)))
    path = save_wav(tmp_path / "a.wav", SOUND[:3800])
    assert words in refusal("run", model, path, "--features", *options.split())
