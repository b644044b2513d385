"""Holds midge's audio features against the libraries that define them, for the table in docs/features.md.

It needs librosa, torchaudio and tensorflow beside midge, and the corpus. The sounds are its recordings, white
noise at full scale, and silence. Differences are in each feature's own unit.
"""

from functools import partial
from pathlib import Path

import librosa
import numpy as np
import soundfile
import tensorflow as tf
import torch
import torchaudio
from tensorflow.python.ops import gen_audio_ops

import midge
from midge.features import Features, front_end

RATE = 16_000
CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"


def tf_signal(x, window, hop, mels=20, low=125.0, high=3800.0, mfcc=0):
    spectrum = tf.abs(tf.signal.stft(x, window, hop))
    weights = tf.signal.linear_to_mel_weight_matrix(mels, spectrum.shape[-1], RATE, low, high)
    logs = tf.math.log(spectrum @ weights + 1e-6)
    return tf.signal.mfccs_from_log_mel_spectrograms(logs)[:, :mfcc] if mfcc else logs


def tf_wake_word(x):
    emphasised = x - np.float32(1 - 2**-5) * np.pad(x, (1, 0))[:-1]
    taper = partial(tf.signal.hamming_window, periodic=False)
    power = tf.abs(tf.signal.stft(emphasised, 1024, 512, window_fn=taper)) ** 2 / 1024
    bands = tf.maximum(power, 1e-30) @ tf.signal.linear_to_mel_weight_matrix(40, 513, RATE, 0.0, 8000.0)
    return np.clip((10 * np.log10(bands) + 52) / 64, 0, 1)


def tf_audio(x, window, hop, mfcc=13):
    spectrum = gen_audio_ops.audio_spectrogram(x[:, None], window, hop, magnitude_squared=True)
    return gen_audio_ops.mfcc(spectrum, RATE, dct_coefficient_count=mfcc)[0]


def by_librosa(x, mfcc=0, **options):
    logs = librosa.power_to_db(librosa.feature.melspectrogram(y=x, sr=RATE, **options), top_db=None)
    return (librosa.feature.mfcc(S=logs, n_mfcc=mfcc) if mfcc else logs).T


def by_torchaudio(x, mfcc=0, **options):
    options["pad_mode"] = "constant"
    if mfcc:
        transform = torchaudio.transforms.MFCC(RATE, mfcc, melkwargs=options)
        transform.amplitude_to_DB.top_db = None
    else:
        bands = torchaudio.transforms.MelSpectrogram(RATE, **options)
        transform = torch.nn.Sequential(bands, torchaudio.transforms.AmplitudeToDB())
    return transform(torch.from_numpy(x)).T


CASES = [
    ("tensorflow,window=401", 160, partial(tf_signal, window=401, hop=160)),
    ("mlperf-kws", None, partial(tf_signal, window=480, hop=320, mels=40, low=20.0, high=4000.0, mfcc=10)),
    ("mlperf-wake-word", None, tf_wake_word),
    ("tensorflow-audio,window=480", 160, partial(tf_audio, window=480, hop=160)),
    ("arm-kws", None, partial(tf_audio, window=640, hop=320, mfcc=10)),
    ("librosa", None, by_librosa),
    (
        "librosa,fft=512,window=400,mels=40,mfcc=13",
        160,
        partial(by_librosa, mfcc=13, n_fft=512, win_length=400, hop_length=160, n_mels=40),
    ),
    ("torchaudio,mels=64", None, partial(by_torchaudio, n_mels=64)),
    ("torchaudio,mels=40,mfcc=13,center=no", None, partial(by_torchaudio, mfcc=13, n_mels=40, center=False)),
]


def sounds():
    for path in sorted([*CORPUS.glob("inputs/tflm/*_1000ms.wav"), *CORPUS.glob("inputs/mlperf-tiny/*.wav")]):
        yield soundfile.read(path, dtype="int16", always_2d=True)[0][:, 0]
    yield np.random.default_rng(0).integers(-(2**15), 2**15, RATE, np.int16)
    yield np.zeros(RATE, np.int16)


def by_midge(text, hop, recordings):
    features, b = Features.parse(text, RATE, hop), midge.GraphBuilder()
    (floats,) = midge.load(b.build(b.input((1,))), engine="reference").inputs
    model = midge.load(front_end(features, floats))
    for samples in recordings:
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, features.padding), features.frame)
        rows = model.run_batch(frames[:: features.hop])
        yield rows.reshape(len(rows), -1)


def main():
    recordings = list(sounds())
    versions = (f"{each.__name__} {each.__version__}" for each in (tf, librosa, torchaudio))
    print(", ".join(versions))
    print("| `--features` | Values span | Float, worst | `fixed`, 99% within | `fixed`, worst |")
    print("|---|--:|--:|--:|--:|")
    for text, hop, library in CASES:
        wanted = np.vstack([np.asarray(library(x.astype(np.float32) / 2**15)) for x in recordings])
        floats, fixed = (
            abs(np.vstack(list(by_midge(text + form, hop, recordings))) - wanted) for form in ("", ",fixed")
        )
        errors = (f"{each:.1g}" for each in (floats.max(), np.quantile(fixed, 0.99), fixed.max()))
        print(f"| `{text}` | {np.ptp(wanted):.0f} | {' | '.join(errors)} |")


if __name__ == "__main__":
    main()
