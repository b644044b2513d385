"""Real models, and inputs for them."""

from fnmatch import fnmatch

import numpy as np

import midge
from midge.formats.tflite import read_bytes
from tests.support import needs
from tests.support.harness import sample_inputs

# These take indices, of words or of codes.
_VOCABULARIES = {"models/mlonmcu/text_class.tflite": 10_000, "models/lyra/quantizer.tflite": 16}


def model_paths():
    """The models that TFLM runs. Without the corpus, one that will skip."""
    return [row["path"] for row in needs.corpus_table("index.tsv") if row["tflm"] == "ok"] or [""]


def litert_only_paths():
    rows = needs.corpus_table("index.tsv")
    return [row["path"] for row in rows if row["tflm"] != "ok" and row["litert"] == "ok"] or [""]


def inputs_for(path):
    """Sets of inputs: random, extreme, and whatever real ones the corpus has in a raw form."""
    model = needs.corpus(path).read_bytes()
    if path in _VOCABULARIES:
        (words,) = read_bytes(model).subgraphs[0].inputs
        sentences = np.random.default_rng(0).integers(0, _VOCABULARIES[path], (4, *words.shape))
        return [[sentence.astype(words.dtype.numpy)] for sentence in sentences]
    return sample_inputs(model, np.random.default_rng(0), count=2) + real_inputs(path)


def real_inputs(path):
    infos = midge.load(needs.corpus(path), engine="reference").inputs
    rows = [row for row in needs.corpus_table("inputs.tsv") if row["path"].endswith((".dat", ".bin", ".csv"))]
    if files := sorted(row["path"] for row in rows if row["for_model"] == path and row["label"] == "input"):
        texts = (needs.corpus(file).read_text() for file in files)
        return [
            [
                np.array(text.split(","), float).astype(i.dtype).reshape(i.shape)
                for text, i in zip(texts, infos, strict=True)
            ]
        ]
    name = path.removeprefix("models/").removesuffix(".tflite")
    rows = [row for row in rows if row["for_model"] and fnmatch(name, row["for_model"].split()[0])]
    return [[values] for row in rows for values in _raw_samples(row, infos[0])]


def _raw_samples(row, info):
    stored = needs.corpus(row["path"]).read_bytes()
    if "raw int8" in row["for_model"]:
        values = np.frombuffer(stored, np.int8)
    elif "8-bit" in row["for_model"]:
        values = (np.frombuffer(stored, np.uint8).astype(int) - 128).astype(np.int8)
    else:
        values = info.quantize(np.frombuffer(stored, np.float32))
    size = np.prod(info.shape)
    return values[: values.size // size * size].reshape(-1, *info.shape)[:3]
