"""The figures, on models that pass their input on, so that the right answers are plain."""

import csv
import re
import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest

import midge
from midge import Detector, InputError, Preprocessing, evaluate
from tests.support.samples import passing, save_wav

THREE = midge.load(passing((1, 3)))
NAMES = ["ant", "bee", "cow"]
SCORES = np.array([[8, 1, 1], [6, 3, 1], [1, 9, 0], [9, 1, 0], [0, 6, 4], [5, 5, 0]]) / 8
TRUTH = [0, 1, 1, 1, 2, 0]


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_a_classifier_s_figures():
    result = evaluate(THREE, SCORES, TRUTH, labels=NAMES, worst=2)
    assert (result.task, result.samples, result.accuracy) == ("classifier", 6, 0.5)
    assert result.confusion == ((2, 0, 0), (2, 1, 0), (0, 1, 0))
    assert list(map(astuple, result.classes)) == [
        ("ant", 2, 4, 1 / 2, 1, 2 / 3),
        ("bee", 3, 2, 1 / 2, 1 / 3, 2 / 5),
        ("cow", 1, 0, None, 0, 0),
    ]
    assert list(map(astuple, result.worst)) == [
        ("3", "bee", "ant", 9 / 8, 1 / 8),
        ("1", "bee", "ant", 6 / 8, 3 / 8),
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_figures_span_batches(threads):
    rng = np.random.default_rng(0)
    x, y, calls = rng.random((10_000, 3), np.float32), rng.integers(3, size=10_000), []
    result = evaluate(THREE, x, y, task="classifier", threads=threads, progress=lambda *at: calls.append(at))
    assert result.accuracy == np.mean(x.argmax(1) == y)
    margins = x[np.arange(len(x)), y].astype(float) - x.max(1)
    assert [int(each.sample) for each in result.worst] == np.argsort(margins)[:10].tolist()
    assert len(calls) > 1 and calls[-1] == (10_000, 10_000, 10_000)


def test_labels_are_names_in_any_case_or_numbers():
    wanted = evaluate(THREE, SCORES, TRUTH, labels=NAMES).confusion
    assert evaluate(THREE, SCORES, ["Ant", "BEE", "bee", "1.0", "2", "ant"], labels=NAMES).confusion == wanted
    unnamed = evaluate(THREE, SCORES, ["ant", "Bee", "bee", "bee", "cow", "ant"], task="classifier")
    assert unnamed.confusion == wanted and "sorted order: ant, bee, cow" in unnamed.warnings[0]


def test_without_labels_there_are_only_predictions():
    result = evaluate(THREE, SCORES, labels=NAMES)
    assert (result.accuracy, result.confusion, result.worst) == (None, None, ())
    assert [each.predicted for each in result.classes] == [4, 2, 0]


def test_a_lone_score_is_the_probability_of_the_second_class():
    model = midge.load(passing((1, 1)))
    assert evaluate(model, [0.1, 0.7, 0.4], [0, 1, 1], task="classifier").confusion == ((1, 0), (1, 1))
    with pytest.raises(InputError, match="no probability"):
        evaluate(model, [3.0], [1], task="classifier")


def linear(width):
    b = midge.GraphBuilder()
    return midge.load(b.build(b.op("FULLY_CONNECTED", [b.input((1, 3)), np.eye(width, 3, dtype="f"), None])))


def test_a_lone_logit_parts_the_classes_at_0():
    model, x, y = linear(1), np.outer([-3, 0.2, 0.7], [1, 0, 0]), [0, 1, 1]
    assert evaluate(model, x, y).accuracy == 1
    with pytest.raises(InputError, match="--task classifier if it is a logit"):
        evaluate(model, x)
    with pytest.raises(InputError, match="--head logits if the classes part at 0"):
        evaluate(model, x[1:], y[1:])
    assert [evaluate(model, x[1:], y[1:], head=head).accuracy for head in ("logits", "probabilities")] == [
        1,
        0.5,
    ]


def test_a_threshold_on_logits_needs_the_head():
    options = {"detect": Detector([1], 0.9), "preprocessing": Preprocessing(sample_rate=0.1, stride=1)}
    model, x = linear(2), [[[3.0, 2, 0], [-5, 0.5, 0]]]
    with pytest.raises(InputError, match="--head logits"):
        evaluate(model, x, **options)
    for head, seconds in (("logits", 20), ("probabilities", 10)):
        assert [each.seconds for each in evaluate(model, x, head=head, **options).detections] == [seconds]


def test_one_of_several_outputs_is_scored():
    b = midge.GraphBuilder()
    x = b.input((1, 3))
    model = midge.load(b.build({"same": b.op("MUL", [x, [1.0]]), "opposite": b.op("MUL", [x, [-1.0]])}))
    assert evaluate(model, [[1.0, 2, 3]], [0], labels=NAMES, output="opposite").accuracy == 1
    assert evaluate(model, [[1.0, 2, 3]], [0], labels=NAMES, output=0).accuracy == 0
    with pytest.raises(InputError, match="--score"):
        evaluate(model, SCORES)


def running_total():
    b = midge.GraphBuilder()
    x, variable = b.input((1, 2)), b.op("VAR_HANDLE", [], shape=(), dtype="resource", shared_name="total")
    total = b.op("ADD", [x, b.op("READ_VARIABLE", [variable], shape=(1, 2), dtype="float32")])
    b.add_op("ASSIGN_VARIABLE", [variable, total], [])
    return midge.load(b.build(total))


@pytest.mark.parametrize("threads", [1, 3])
def test_state_lasts_through_a_sample_and_no_further(threads, tmp_path, monkeypatch):
    monkeypatch.setattr("midge.data.arrays.BLOCK_BYTES", 40)  # so that samples straddle batches
    monkeypatch.setattr("midge.data.dataset.BLOCK_BYTES", 150)
    rng, model = np.random.default_rng(0), running_total()
    series = [rng.integers(9, size=(length, 2)).astype("f") for length in rng.integers(1, 30, 25)]
    for number, each in enumerate(series):
        np.save(tmp_path / f"{number:02}.npy", each)
    model.run(np.ones((1, 2), "f"))
    options = {
        "preprocessing": Preprocessing(stride=1),
        "predictions": tmp_path / "p.csv",
        "threads": threads,
    }
    assert evaluate(model, tmp_path, task="classifier", **options).runs == sum(map(len, series))
    found = [list(map(float, row[-2:])) for row in rows_of(tmp_path / "p.csv")[1:]]
    assert found == [each.astype(float).cumsum(0).mean(0).tolist() for each in series]
    assert model.state["total"].tolist() == [[1, 1]]


def test_an_autoencoder_s_errors_and_auc(tmp_path):
    b = midge.GraphBuilder()
    halving = b.build(b.op("MUL", [b.input((1, 2)), [0.5]]))
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=600)
    x = (rng.integers(4, size=(600, 2)) + y[:, None]).astype("f")
    errors = np.mean(x**2, axis=1) / 4
    result = evaluate(halving, x, np.array(["Normal", "crack", "rust"])[y], predictions=tmp_path / "p.csv")
    assert result.task == "autoencoder" and result.mean_error == pytest.approx(errors.mean())
    assert result.auc == pytest.approx(np.mean(np.sign(errors[y > 0][:, None] - errors[y == 0]) + 1) / 2)
    assert (result.roc[0], result.roc[-1]) == ((0, 0), (1, 1))
    assert {each.label: each.median for each in result.labels}["rust"] == np.median(errors[y == 2])
    assert [each.error for each in result.worst] == sorted(errors, reverse=True)[:10]
    assert [float(row[2]) for row in rows_of(tmp_path / "p.csv")[1:]] == errors.tolist()
    assert evaluate(halving, x, y > 0, normal="1").auc == pytest.approx(1 - result.auc)
    assert evaluate(halving, x, task="autoencoder").auc is None


def listened(tmp_path, bursts, events, titles="start,end", **detector):
    """An hour at ten rows a second, in which the score of `go` is 1 for 0.3 s from each burst."""
    scores = np.zeros((36_000, 3), np.float32)
    for start in bursts:
        scores[round(start * 10) - 1 :][:3, 1] = 1
    np.save(tmp_path / "hour.npy", scores)
    (tmp_path / "t.csv").write_text(
        f"file,label,{titles}\n" + "".join(f"hour.npy,{each}\n" for each in events)
    )
    return evaluate(
        THREE,
        tmp_path / "t.csv",
        labels=["none", "go", "stop"],
        preprocessing=Preprocessing(sample_rate=10, stride=1),
        detect=Detector(["go"], **detector),
        predictions=tmp_path / "p.csv",
    )


@pytest.mark.parametrize("block_bytes", [1 << 22, 1212])
def test_detections_are_hits_repeats_or_false_accepts(block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr("midge.data.arrays.BLOCK_BYTES", block_bytes)
    monkeypatch.setattr("midge.data.dataset.BLOCK_BYTES", block_bytes)
    events = ["go,50,51", "GO,10,13", "go,20,21", "stop,30,31", "go,40,41"]
    result = listened(tmp_path, [10, 10.5, 12, 21.3, 30, 41.6], events, smooth=3, threshold=0.9)
    assert [(each.seconds, each.verdict) for each in result.detections] == [
        (10.2, "hit"),
        (12.2, "repeat"),
        (21.5, "hit"),
        (30.2, "false accept"),
        (41.8, "false accept"),
    ]
    assert [each.start for each in result.misses] == [40, 50]
    assert (result.hours, result.events, result.recall, result.false_accepts_per_hour) == (1, 4, 0.5, 2)
    assert rows_of(tmp_path / "p.csv")[1] == ["hour.npy", "10.2", "go", "1.0", "hit"]


@pytest.mark.parametrize(
    ("titles", "times"),
    [
        ("start_sec,end_sec", "50,51"),
        ("Start Time (s),End Time (s)", "50,51"),
        ("start_ms,end_ms", "5e4,51000"),
    ],
)
def test_a_miss_and_a_false_accept_do_not_become_a_hit(titles, times, tmp_path):
    result = listened(tmp_path, [10], [f"go,{times}"], titles)
    assert (result.hits, result.false_accepts, result.misses[0].start) == (0, 1, 50)


@pytest.mark.parametrize(
    ("titles", "cause"), [("from,to", "may hold times"), ("start,end", "Give times in seconds")]
)
def test_times_that_are_unnamed_or_of_another_unit_are_refused(titles, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        listened(tmp_path, [10], ["go,50000,51000"], titles)


def test_a_label_without_times_is_for_the_whole_recording(tmp_path):
    assert listened(tmp_path, [99], ["go,,"]).hits == 1
    result = listened(tmp_path, [99], ["traffic,,"], refractory=0)
    assert result.false_accepts == 3 and "Nothing is labelled 'go'" in result.warnings[0]


def test_an_unreadable_sample_stops_the_run_or_is_listed(tmp_path):
    for name, scores in zip("abc", ([1.0, 0, 0], [1.0], [0, 0, 1.0]), strict=True):
        (tmp_path / "data/ant").mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"data/ant/{name}.npy", scores)
    (predictions := tmp_path / "p.csv").write_text("sample,label,error\n")
    with pytest.raises(InputError, match=r"b\.npy: it has shape"):
        evaluate(THREE, tmp_path / "data", labels=NAMES, predictions=predictions)
    assert predictions.read_text() == "sample,label,error\n" and len(list(tmp_path.iterdir())) == 2
    result = evaluate(THREE, tmp_path / "data", labels=NAMES, skip_unreadable=True)
    assert (result.samples, result.accuracy, result.worst[0].sample) == (2, 0.5, "ant/c.npy")
    assert ["b.npy" in message for message in result.unreadable] == [True]
    assert len(evaluate(THREE, tmp_path / "data", task="autoencoder", skip_unreadable=True).worst) == 2


def test_labels_stay_text_in_the_predictions(tmp_path):
    names = ["=1+1", '@a,"b"\nc', "größe;=2"]
    evaluate(THREE, np.eye(3), [1, 2, 0], labels=names, predictions=tmp_path / "p.csv")
    header, *rows = rows_of(tmp_path / "p.csv")
    assert [row[2] for row in rows] == ["'=1+1", "'" + names[1], names[2]]
    assert header[4] == "score =1+1" and '"größe;=2"' in (tmp_path / "p.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "cause"), [("x.npy", "an input"), (".", "no plain file"), ("a/p", "cannot write")]
)
def test_predictions_do_not_go_over_the_data_or_nowhere(name, cause, tmp_path):
    np.save(tmp_path / "x.npy", SCORES)
    with pytest.raises(InputError, match=cause):
        evaluate(THREE, tmp_path / "x.npy", labels=NAMES, predictions=tmp_path / name)
    assert (np.load(tmp_path / "x.npy") == SCORES).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"truth": [1, 2, 3, 1, 1, 1], "labels": NAMES}, "no class has the label '3'"),
        ({"truth": ["ant"] * 5 + ["bea"], "labels": NAMES}, "no class has the label 'bea'"),
        ({"truth": ["a", "b"] * 3, "task": "classifier"}, "Name those in order with --labels"),
        ({"truth": ["a", "b"] * 3}, "Give --task"),
        ({"truth": ["a", "b"] * 3, "task": "autoencoder"}, "--normal"),
        ({"task": "autoencoder", "head": "logits"}, "takes no --head"),
        ({"labels": NAMES, "label_kind": "name"}, "--label-kind cannot apply"),
        ({"labels": NAMES, "skip_unreadable": True}, "is for files"),
        ({"truth": ["ant"] * 6, "labels": ["ant", "ant", "cow"]}, "several classes are named 'ant'"),
        ({"labels": NAMES[:2]}, "it has 2 labels"),
        ({"labels": NAMES, "normal": "ant"}, "takes no --normal"),
        ({"task": "regression"}, "no task"),
        ({"task": "stream"}, "needs --detect"),
        ({"detect": Detector([1])}, "--sample-rate"),
        ({"detect": Detector([1]), "preprocessing": Preprocessing(sample_rate=9)}, "--stride"),
        (
            {"detect": Detector(["go"]), "preprocessing": Preprocessing(sample_rate=9, stride=1)},
            "no class 'go'",
        ),
        ({"threads": 0}, "threads"),
        ({"arithmetic": "tflm"}, "loaded already"),
        ({"data": [[0, 1, 2], [0, np.inf, 0]], "labels": NAMES}, "infinity for sample 1"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(options, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        evaluate(THREE, **{"data": SCORES} | options)


def test_an_op_s_error_names_its_sample():
    b = midge.GraphBuilder()
    model = b.build(b.op("DIV", [[6, 6], b.input((1,), "int32")]))
    with pytest.raises(midge.RunError, match=r"the data, sample 4500: .*DIV"):
        evaluate(model, np.array([1] * 4500 + [0, 1]))


def peak_bytes(*arguments, **options):
    tracemalloc.start()
    try:
        evaluate(*arguments, task="classifier", threads=1, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_a_npz_or_a_recording(tmp_path):
    b = midge.GraphBuilder()
    model = midge.load(b.build(b.op("SLICE", [b.input((1, 4000), "int16"), [0, 0], [1, 2]])))
    peaks = []
    for count in (2000, 6000):  # 16 and 48 MB
        x = np.zeros((count, 4000), np.int16)
        np.savez_compressed(tmp_path / "d.npz", x=x, y=x[:, 0])
        save_wav(tmp_path / "d.wav", x.ravel())
        audio = Preprocessing(sample_rate=16000, stride=4000)
        peaks.append(
            [
                peak_bytes(model, tmp_path / "d.npz"),
                peak_bytes(model, tmp_path / "d.wav", preprocessing=audio),
            ]
        )
    assert (np.subtract(peaks[1], peaks[0]) < 1e6).all()
