"""Which output a label stands for. The model passes its input on, so the right reading scores 100%."""

import numpy as np
import pytest

from midge import Detector, InputError, Preprocessing, evaluate
from tests.support.samples import loaded, passing

TWELVE = list(map(str, range(12)))
WORDS = list("abcdefghijkl")


def scored(labels, folder=None, /, count=None, **options):
    """The first label's sample is of the first class, and so on. With a folder, each is in a folder of it."""
    x = np.eye(len(labels), count)
    model, options = (
        loaded(passing((1, x.shape[1]))),
        options if "detect" in options else options | {"task": "classifier"},
    )
    if folder is None:
        return evaluate(model, x, labels, **options).accuracy
    for label, sample in zip(labels, x, strict=True):
        (folder / label).mkdir(exist_ok=True)
        np.save(folder / label / "x.npy", sample)
    return evaluate(model, folder, **options).accuracy


@pytest.mark.parametrize(
    ("folders", "options"),
    [
        (TWELVE[:10], {}),
        (TWELVE[1:5], {}),
        ([name.zfill(2) for name in TWELVE], {}),
        (sorted(TWELVE), {"labels": sorted(TWELVE)}),
        (TWELVE, {"labels": TWELVE}),
        (TWELVE[:4], {"labels": WORDS[:4]}),
        (["1", "0"], {"labels": ["1", "0"]}),
    ],
)
def test_folders_with_one_reading_need_no_option(folders, options, tmp_path):
    assert scored(folders, tmp_path, **options) == 1


@pytest.mark.parametrize(
    ("folders", "options", "kind"),
    [
        (TWELVE, {}, "number"),
        (TWELVE, {"labels": WORDS}, "number"),
        (TWELVE[:3], {"count": 12}, "number"),
        (sorted(TWELVE), {}, "name"),
        (["10", "20", "5"], {}, "name"),
        (["-1", "-2", "0"], {}, "name"),
        (["1", "2"], {"count": 4, "labels": TWELVE[1:5]}, "name"),
    ],
)
def test_folders_with_two_readings_stop_until_told(folders, options, kind, tmp_path):
    with pytest.raises(InputError, match=f"--label-kind {kind}"):
        scored(folders, tmp_path, **options)
    assert scored(folders, tmp_path, **options, label_kind=kind) == 1


def test_a_stream_s_folders_stop_too(tmp_path):
    with pytest.raises(InputError, match="--label-kind"):
        scored(TWELVE, tmp_path, detect=Detector([2]), preprocessing=Preprocessing(sample_rate=1, stride=1))


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [1, 2, 3, 4]])
def test_one_label_outside_the_names_or_the_numbers_settles_all(labels):
    assert scored(labels, labels=["1", "2", "3", "4"]) == 1


def test_an_array_s_labels_that_are_both_names_and_numbers_stop():
    with pytest.raises(InputError, match="--label-kind"):
        scored([0, 1], labels=["1", "0"])
    assert [scored([0, 1], labels=["1", "0"], label_kind=kind) for kind in ("number", "name")] == [1, 0]


def test_the_sorted_order_of_words_is_refused_where_predictions_follow_another():
    words = ["no", "yes", "silence"]
    with pytest.raises(InputError, match="not to be in sorted order, as 'silence' mostly gets output 2"):
        scored(words)
    assert (scored(words, labels=words), scored(words, label_kind="name")) == (1, 1 / 3)


@pytest.mark.parametrize("stray", ["n/a", "#DIV/0!", "1.000"])
def test_a_stray_cell_does_not_turn_numbers_into_names(stray):
    with pytest.raises(InputError, match=f"numbers, but for '{stray}'"):
        scored([stray, "1", "2"])


def test_truth_may_come_from_savetxt(tmp_path):
    np.savetxt(tmp_path / "y.txt", np.arange(12))
    assert evaluate(passing((1, 12)), np.eye(12), tmp_path / "y.txt", labels=WORDS).accuracy == 1
