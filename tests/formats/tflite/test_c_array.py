import re
import textwrap

import numpy as np
import pytest
from click.testing import CliRunner

import midge
from midge import limits
from midge.cli import main
from midge.formats.tflite import read_content
from tests.support import needs

DEMO = needs.ROOT / "demo"
MODEL = (DEMO / "shapes_int8.tflite").read_bytes()


def listed(spell="0x{:02x}".format, content=MODEL):
    return textwrap.fill(", ".join(map(spell, content)), 76)


XXD = f"unsigned char model[] = {{\n{listed()}\n}};\nunsigned int model_len = {len(MODEL)};\n"
FIRMWARE = f"""/* Café {{ 0, 0, 0, 0, 84, 70, 76, 51 }} isn't code */
#include "model.h"  // nor is this: {{ "
const char* kUrl = "a//b/*{{";
const char kQuote = '"';
const float kMean[] = {{0.5f, 1e-3}};
const uint8_t kOther[2][9] = {{{{1, 2, 3, 4, 5, 6, 7, 8, 9}}, {{}}}};
namespace app {{
alignas(16) const unsigned char g_model[{len(MODEL)}] __attribute__((section(".flash"))) = {{
{listed().replace(chr(10), " // a row, 0xff" + chr(10), 3).replace(",", " /* 7, */ ,", 2)},
}};
}}  // namespace app
"""
SOURCES = {
    "xxd.h": XXD.encode(),
    "firmware.cc": FIRMWARE.encode(),
    "windows.CPP": FIRMWARE.replace("\n", "\r\n").encode("cp1252"),
    "powershell.h": XXD.replace("\n", "\r\n").encode("utf-16"),
    "bare.inc": listed().encode("utf-8-sig"),
    "decimal.c": f"const uint8_t m[] PROGMEM={{{listed(str).replace(' ', '')}}};".encode(),
    "signed.c": f"int8_t m[] = {{{listed(str, np.frombuffer(MODEL, np.int8))}}};".encode(),
    "octal.c": f"char m[] = {{{listed('0{:o}'.format)}}};".encode(),
    "capitals.hpp": f"constexpr std::array<uint8_t, 9> m{{{{{listed('0X{:X}U'.format)}}}}};".encode(),
    "characters.h": XXD.replace("0x54, 0x46, 0x4c, 0x33", r"'T', 'F', '\x4c', '\063'").encode(),
    "misnamed.h": MODEL,
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_way_of_writing_the_array_gives_the_model(name, tmp_path):
    (tmp_path / name).write_bytes(SOURCES[name])
    assert read_content(tmp_path / name) == MODEL


def test_commands_and_load_take_it(tmp_path):
    (path := tmp_path / "model.cc").write_text(FIRMWARE, "utf-8")
    assert midge.load(path, engine="reference").inputs[0].name == "picture"
    arguments = ["run", path, DEMO / "inputs/cross.npy", "--labels", DEMO / "labels.txt"]
    assert "1 (cross)" in CliRunner().invoke(main, list(map(str, arguments))).stdout
    assert midge.export_c(path, tmp_path / "out").files


OTHER = (DEMO / "shapes_float.tflite").read_bytes()
SEVERAL = f"""#ifdef SMALL
{XXD}#else
{XXD.replace(listed(), listed(content=OTHER))}#endif
{FIRMWARE}
constexpr std::array<uint8_t, kSize> kFloat = {{{listed(content=OTHER)}}};
"""


def test_one_model_among_several_is_picked_by_its_name_or_its_line(tmp_path):
    (path := tmp_path / "models.cc").write_text(SEVERAL, "utf-8")
    picks = {"g_model": MODEL, "kFloat": OTHER, 2: MODEL, XXD.count("\n") + 3: OTHER}
    assert {pick: read_content(f"{path}:{pick}") for pick in picks} == picks
    arguments = ["run", f"{path}:g_model", DEMO / "inputs/cross.npy", "--labels", DEMO / "labels.txt"]
    assert "1 (cross)" in CliRunner().invoke(main, list(map(str, arguments))).stdout


@pytest.mark.parametrize("pick", ["", ":model", ":absent"])
def test_the_path_that_a_refusal_suggests_can_be_loaded(pick, tmp_path):
    (path := tmp_path / "models.cc").write_text(SEVERAL, "utf-8")
    with pytest.raises(midge.ModelError, match=r"holds 4 models: .*g_model at .*kFloat at") as refusal:
        midge.load(f"{path}{pick}")
    assert read_content(str(refusal.value).partition("as in ")[2]) == MODEL


BAD_SOURCES = {
    "declaration": ("extern const unsigned char g_model[];", "not one that only declares it"),
    "empty": ("", "no array of bytes"),
    "commented out": (f"/* {XXD}", "no array of bytes"),
    "cut short": (XXD[:5000], "never ends"),
    "two models": (XXD + XXD, f"2 models: model at line 1, model at line {XXD.count(chr(10)) + 1}."),
    "macro": (XXD.replace("\n}", ",\n#if A\n1,\n#endif\n}"), "'#if A\\n1' is not a byte"),
    "too large": (XXD.replace("0x33", "0x33, 256", 1), "line 2: '256' is not a byte"),
    "no comma": (XXD.replace("0x33", "0x33, 1 2", 1), "'1 2' is not a byte"),
    "no such escape": (XXD.replace("0x33", r"0x33, '\y', '\777'", 1), "'?' is not a byte"),
    "rows lost": (f"char m[] = {{{listed(content=MODEL[:900])}}};", "truncated or damaged"),
    "many openings": ('{ /*/ "\\' * 50_000, "no array of bytes"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", BAD_SOURCES)
def test_bad_source_is_refused_with_the_cause(case, tmp_path):
    text, cause = BAD_SOURCES[case]
    (tmp_path / "m.h").write_text(text)
    with pytest.raises(midge.ModelError, match=r"m\.h: .*" + re.escape(cause)):
        midge.load(tmp_path / "m.h")


def test_source_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "m.h").open("wb") as file:
        file.truncate(limits.C_SOURCE_BYTES.value + 1)
    with pytest.raises(midge.ModelError, match="past the limit"):
        midge.load(tmp_path / "m.h")
