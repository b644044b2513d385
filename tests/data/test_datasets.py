"""Folders, tables, arrays and lists of class names."""

import re

import numpy as np
import pytest

from midge import GraphBuilder, InputError, Preprocessing
from midge.data import open_data, read_class_names
from midge.data.tables import Event
from tests.support.samples import loaded, passing, read

INPUTS = loaded(passing((1, 2))).inputs
FILES = {"a/1.npy": "cat", "b 2.npy": "größe", "c.npy": "cat"}
CLEAN = "file,label\na/1.npy,cat\nb 2.npy,größe\nc.npy,cat\n"
X = np.arange(6, dtype=np.float32).reshape(3, 2)


def labelled(data):
    return {data.name(index): data.truth and data.truth.label(index) for index in range(data.count)}


def table(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return open_data(tmp_path / "t.csv", INPUTS, **options)


TABLES = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": 'a/1.npy cat\n"b 2.npy"  größe\nc.npy cat\n',
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "letter case": CLEAN.replace("file,label", "File Name,CLASS"),
    "empty rows": "\n,\n" + CLEAN.replace("\n", "\n\n,\n"),
    "title": "Test set, March 3.1\n\n" + CLEAN,
    "title that names a column": "Audio,\n" + CLEAN,
    "title that names a file": "Exported from all.wav\n" + CLEAN,
    "title above semicolons": "Set 1, 2, and 3\n" + CLEAN.replace(",", ";"),
    "no header": CLEAN.removeprefix("file,label\n"),
    "quotes and spaces": re.sub(r"([^,\n]+),(.+)", r'"\1", "\2"', CLEAN),
    "more columns": re.sub(r"([^,\n]+),(.+)", r",\2,note,\1,", CLEAN),
    "two lists joined": CLEAN.replace("c.npy", "file,label\nc.npy"),
    "backslashes": CLEAN.replace("/", "\\"),
    "mlperf": CLEAN.removeprefix("file,label\n").replace(",", ", 12, "),
}


@pytest.mark.parametrize("case", TABLES)
def test_each_way_of_saving_a_table_gives_the_same_labels(case, tmp_path):
    data = table(tmp_path, TABLES[case])
    assert labelled(data) == FILES and not data.notes.warnings


@pytest.mark.parametrize(
    ("content", "warning"),
    [(CLEAN + "c.npy,cat", "count once: c.npy"), (CLEAN.replace("file,label", "Datei,Art"), "from line 2")],
)
def test_rows_that_are_not_counted_are_told_of(content, warning, tmp_path):
    data = table(tmp_path, content)
    assert labelled(data) == FILES and warning in data.notes.warnings[0]


BAD_TABLES = {
    "": "lists no sample",
    "file,label\n": "lists no sample",
    "\0\1\2\xff" * 9: "not text",
    "i,label\n0,3\n": "no column of files",
    "a.npy,x,y\nb.npy,y,x\n": "several columns",
    "file,label,Label\na.npy,x,y\n": "'label' and 'Label' could each hold the labels",
    CLEAN + "d.npy,\n": "line 5 gives 'd.npy' no label",
    CLEAN + ",cat\n": "line 5 names no file",
    CLEAN + "c.npy,dog\n": "line 5 labels 'c.npy' a second time",
    CLEAN + "d.npy,big,cat\n": "line 5 has more cells",
    CLEAN + 'd.npy,"cat\ne.npy,cat\n': "Check its quotes",
    "file,label,start,end\na.wav,x,0:01,2\n": "'0:01' is not a time",
    "file,label,start_sample,end_sample\na.wav,x,1,2\n": "not in seconds or milliseconds",
    "file,label,start\na.wav,x,3\n": "no column is headed 'end'",
    "file,label,start,end\na.wav,x,nan,2\n": "'nan' is not a time",
    "file,label,start,end\na.wav,x,3,2\n": "not before its start",
    'file,label,start,end\na.wav,x,1,"1,250"\n': "decimals or thousands",
}


@pytest.mark.parametrize("content", BAD_TABLES, ids=range(len(BAD_TABLES)))
def test_a_bad_table_is_refused_with_the_cause(content, tmp_path):
    with pytest.raises(InputError, match=r"t\.csv: .*" + re.escape(BAD_TABLES[content])):
        table(tmp_path, content)


def test_a_workbook_is_not_taken_for_a_raw_sample(tmp_path):
    (tmp_path / "labels.XLSX").write_bytes(b"PK")
    with pytest.raises(InputError, match="Save the sheet as CSV"):
        read(tmp_path / "labels.XLSX", passing((1, 2), "int8"))


def test_keys_name_a_table_s_columns(tmp_path):
    data = table(
        tmp_path,
        "Take,Class,Word,From (ms),To (ms)\na.wav,7,go,500,1500\n",
        keys=["take", "word", "from ms", "to ms"],
    )
    assert data.events(0) == [Event("go", 0.5, 1.5)]


def test_times_may_have_decimal_commas(tmp_path):
    data = table(
        tmp_path,
        "File;Label;Start (s);End (s)\na.wav;go;1,500;2E+00\nb.wav;none;;\na.wav;go;1 234,5;1.234,75\n",
    )
    assert [(event.start, event.end) for event in data.events(0)] == [(1.5, 2), (1234.5, 1234.75)]
    assert data.count == 2 and not data.events(1)


NAMES = ["cat", "größe", "sea lion"]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffcat\r\n\r\ngröße \r\nsea lion".encode(),
        '"cat"\n"größe"\n"sea lion"\n'.encode(),
        "0 cat\n2 sea lion\n1 größe\n".encode(),
    ],
)
def test_each_way_of_saving_class_names_gives_the_same(content, tmp_path):
    (tmp_path / "labels.txt").write_bytes(content)
    assert read_class_names(tmp_path / "labels.txt") == NAMES


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1251", "кошка"),
        ("gbk", "猫咪"),
        ("mac_roman", "café"),
        ("cp1252", "größe"),
        ("utf-16", "cat"),
        ("utf-16-le", "cat"),
    ],
)
def test_text_that_is_not_utf_8_needs_its_encoding(encoding, name, tmp_path):
    (path := tmp_path / "labels.txt").write_text(name, encoding)
    content = f"a.npy,{name}".encode(encoding)
    with pytest.raises(InputError, match=r"labels\.txt: it is not text in UTF-8.*--encoding"):
        read_class_names(path)
    with pytest.raises(InputError, match=r"t\.csv: it is not text in UTF-8.*--encoding"):
        table(tmp_path, content)
    options = Preprocessing(encoding=encoding)
    assert read_class_names(path, encoding) == [name]
    assert labelled(table(tmp_path, content, preprocessing=options)) == {"a.npy": name}
    assert labelled(open_data(X[:1], INPUTS, options, truth=path)) == {"0": name}


def test_a_folder_s_stray_files_are_left_out_and_only_a_system_s_silently(tmp_path):
    samples = {"cat/1.NPY": "cat", "cat/more/2.png": "cat", "dog/1.wav": "dog"}
    strays = [".DS_Store", "cat/._1.NPY", "cat/Thumbs.db", "__MACOSX/cat/1.png", "dog/x.heic", "loose.png"]
    for name in [*samples, *strays]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    data = open_data(tmp_path, INPUTS)
    assert labelled(data) == samples
    assert [warning.split(": ")[1] for warning in data.notes.warnings] == ["dog/x.heic.", "loose.png."]


def test_an_empty_missing_or_looping_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no sample"):
        open_data(tmp_path, INPUTS)
    with pytest.raises(InputError, match="absent: cannot read the data"):
        open_data(tmp_path / "absent", INPUTS)
    (tmp_path / "loop").symlink_to(tmp_path)
    with pytest.raises(InputError, match="loop: it links back"):
        open_data(tmp_path, INPUTS)


@pytest.mark.parametrize(
    ("arrays", "keys"),
    [
        ({"x": X, "y": [1, 0, 1]}, ()),
        ({"arr_0": np.asfortranarray(X), "arr_1": [[1.0], [0.0], [1.0]]}, ()),
        ({"Labels": np.eye(2)[[1, 0, 1]], "specs": X.astype(">f8"), "ids": [7, 8, 9]}, ()),
        ({"input0": X[:, None], "other": X + 1, "y": [b"1", b"0", b"1"]}, ()),
        (
            {"x_train": X + 1, "x_test": X, "y_train": [0] * 3, "y_test": [True, False, True]},
            ["x_test", "y_test"],
        ),
    ],
)
def test_the_arrays_of_a_npz_or_a_dict_are_found(arrays, keys, tmp_path):
    np.savez_compressed(tmp_path / "d.npz", **arrays)
    for source in (tmp_path / "d.npz", arrays):
        data = open_data(source, INPUTS, keys=keys)
        assert list(labelled(data).values()) == ["1", "0", "1"]
        assert [run.inputs[0][0].tolist() for run in data.runs()] == X.tolist()


def test_the_labels_of_a_npy_come_from_another_file(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", ["a", "b", "a"])
    (tmp_path / "y.txt").write_text("a\nb\na\n")
    for truth in (tmp_path / "y.npy", tmp_path / "y.txt", np.array(["a", "b", "a"], object)):
        assert list(labelled(open_data(tmp_path / "x.npy", INPUTS, truth=truth)).values()) == ["a", "b", "a"]


def test_several_inputs_take_the_arrays_of_their_names():
    b = GraphBuilder()
    model = loaded(b.build(b.op("ADD", [b.input((1, 2), name="p"), b.input((1, 2), name="q")])))
    (batch,) = open_data({"q": X + 1, "p": X}, model.inputs).batches()
    assert (batch.inputs[0][:, 0] == X).all() and (batch.inputs[1][:, 0] == X + 1).all()


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (X.T, {}, "it has shape [2, 3]"),
        (X[:0], {}, "one or more samples"),
        (None, {}, "expected a path"),
        ([[1, 2], [3]], {}, "no array"),
        ((X, [0, 1, 0]), {}, "no array"),
        (X, {"truth": [0, 1]}, "3 samples, but 2 labels"),
        (X, {"truth": X}, "not one-hot"),
        ({"a": X, "b": X}, {}, "which array is for the input"),
        ({"x": X, "a": [0] * 3, "b": [1] * 3}, {}, "which array has the labels"),
        ({"x": X}, {"keys": ["z"]}, "It holds x [3, 2]"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(data, options, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        open_data(data, INPUTS, **options)


def test_a_npz_that_is_damaged_anywhere_is_refused_or_read_whole(tmp_path):
    np.savez_compressed(path := tmp_path / "d.npz", x=X)
    whole, refusals = path.read_bytes(), 0
    for at in range(len(whole)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(content)
            try:
                assert [run.inputs[0][0].tolist() for run in open_data(path, INPUTS).runs()] == X.tolist()
            except InputError as error:
                refusals += str(error).startswith(str(path))
    assert refusals > len(whole)
