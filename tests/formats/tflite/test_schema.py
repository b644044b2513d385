"""The `tflite` package and midge's additions together are LiteRT's schema."""

import inspect
import re

import pytest
import tflite

from midge.formats.tflite import newer, schema

# midge refuses a model that has one of these, so it never reads their fields.
UNREAD_TABLES = {"ExternalBuffer", "ExternalBufferGroup", "MultiAxisQuantization", "StablehloCaseOptions"}


@pytest.fixture(scope="module")
def litert():
    return pytest.importorskip(
        "ai_edge_litert.schema_py_generated", reason="the LiteRT wheel is not installed"
    )


def classes(module, are_tables):
    found = {name: each for name, each in vars(module).items() if inspect.isclass(each)}
    return {
        name: each for name, each in found.items() if hasattr(each, "Init") == are_tables and name[-1] != "T"
    }


class Recorder:
    """Stands in for a flatbuffer builder, and answers with what it was asked to write."""

    def __getattr__(self, method):
        return lambda *arguments: self.__dict__.update(call=(method, *arguments))


def fields(module, table):
    """The slot of each, how it is written, and its default."""
    found = {}
    for name, add in vars(module).items():
        if match := re.fullmatch(rf"{table}Add([A-Z]\w*)", name):
            add(recorder := Recorder(), 1)
            method, slot, _, default = recorder.call
            found[match[1]] = slot, method, default
    return found


def test_each_enum_has_the_same_members(litert):
    enums = classes(litert, are_tables=False)
    assert set(newer.ENUM_MEMBERS) <= set(enums)
    for name, enum in enums.items():
        members = {member: number for member, number in vars(enum).items() if not member.startswith("_")}
        assert schema.Enum(getattr(tflite, name)).numbers == members, name


def test_each_table_has_the_same_fields(litert):
    tables = classes(litert, are_tables=True)
    assert set(newer.FIELDS) <= set(tables)
    for name in tables.keys() - UNREAD_TABLES:
        theirs, added = fields(litert, name), newer.FIELDS.get(name, {})
        assert fields(tflite, name) == {key: theirs[key] for key in theirs.keys() - added.keys()}, name
        for key, (slot, kind) in added.items():
            assert (theirs[key][0], theirs[key][2]) == (slot, 0)
            assert theirs[key][1].endswith("nt32Slot" if kind == "int32" else "RelativeSlot")
            if kind.startswith("["):
                assert f"{kind[1:-1].title()}Flags" in inspect.getsource(getattr(tables[name], key))
