"""`python -m tests.support.surface` writes the lists in docs/api.md from the package itself."""

import dataclasses
import inspect
import re
import tempfile
import textwrap
import typing
from pathlib import Path

import click

import midge
from midge.api.recipe import LoadOptions
from midge.cli import main
from tests.support import needs
from tests.support.samples import DEMO, SHAPES, as_json

PAGE = needs.ROOT / "docs" / "api.md"
MARK = "<!-- python -m tests.support.surface writes the rest -->\n"
MODULES = (midge, midge.functional, midge.custom, midge.compat.tflm, midge.compat.litert)
# Users are handed these, and never make one.
NOT_CONSTRUCTED = {"Model", "TensorInfo", "VendorOp", "Layer", "Operand", "SignatureRunner"}
OPAQUE = {"CustomOp"}
INTERNAL = {"Quantization.fits"}


def page():
    sections = {
        "Python": "\n\n".join(map(_module, MODULES)),
        "Results and JSON": _lines([*map(_record, _results()), *_run_json()]),
        "Commands": _lines(_command(*item) for item in sorted(main.commands.items())),
        "Exported C": _lines(_c_names()),
    }
    listings = (f"\n## {title}\n\n```text\n{text}\n```\n" for title, text in sections.items())
    return PAGE.read_text("utf-8").split(MARK)[0] + MARK + "".join(listings)


def _lines(lines):
    wrap = textwrap.TextWrapper(110, subsequent_indent=" " * 8, break_on_hyphens=False)
    return "\n".join(map(wrap.fill, lines))


def _module(module):
    members = {name: getattr(module, name) for name in module.__all__}
    lines = [f"# {module.__name__}"]
    for name, member in sorted(members.items(), key=lambda item: inspect.isclass(item[1])):
        if inspect.isfunction(member):
            lines.append(name + _signature(member))
        elif inspect.isclass(member) and member not in _results():
            lines += _class(name, member)
    constants = [name for name in members if name.isupper()]
    return _lines(lines + [", ".join(constants)] * bool(constants))


def _class(name, kind):
    if issubclass(kind, Exception):
        return [f"exception {name}({', '.join(base.__name__ for base in kind.__bases__)})"]
    if hasattr(kind, "__members__"):
        return [f"enum {name}: {', '.join(kind.__members__)}"]
    if name in OPAQUE:
        return [f"class {name}"]
    arguments = {} if name in NOT_CONSTRUCTED else inspect.signature(kind).parameters
    names = [
        each
        for each in dict.fromkeys([*inspect.get_annotations(kind), *vars(kind)])
        if not each.startswith("_") and each not in arguments and f"{name}.{each}" not in INTERNAL
    ]
    methods = [each for each in names if inspect.isroutine(getattr(kind, each, None))]
    attributes = ", ".join(f".{each}" for each in names if each not in methods)
    return [
        f"class {name}{'' if name in NOT_CONSTRUCTED else _signature(kind)}",
        *[f"    {attributes}"] * bool(attributes),
        *(f"    .{each}{_signature(getattr(kind, each))}" for each in methods),
    ]


def _signature(function):
    parameters = dict(inspect.signature(function).parameters)
    if parameters.pop("loading", None):
        parameters |= inspect.signature(LoadOptions).parameters
    bare = [each.replace(annotation=each.empty) for each in parameters.values()]
    text = str(inspect.Signature([each for each in bare if each.name != "self"]))
    return re.sub(r"<function [^ ]+ at \w+>", "...", re.sub(r"<(\w+\.\w+): \d+>", r"\1", text))


def _results():
    """What the commands' functions return, and all that those hold."""
    found = [midge.Check, midge.QuantizationDiff, midge.DumpDiff, midge.Classification, midge.Reconstruction]
    found += [midge.Detection, midge.ExportResult, midge.Profile, midge.Report, midge.KernelInfo]
    for kind in found:
        hints = list(typing.get_type_hints(kind).values())
        for hint in hints:
            hints += typing.get_args(hint)
            if dataclasses.is_dataclass(hint) and hint not in (*found, midge.TensorInfo):
                found.append(hint)
    return found


def _record(kind):
    """A class without a public name goes by the fields that hold it."""
    holders = [
        f"{holder.__name__}.{field}"
        for holder in _results()
        for field, hint in typing.get_type_hints(holder).items()
        if kind in (hint, *typing.get_args(hint))
    ]
    title = kind.__name__ if kind.__name__ in midge.__all__ else " and ".join(holders)
    return f"{title}: {', '.join(field.name for field in dataclasses.fields(kind))}"


def _run_json():
    document = as_json("run", SHAPES, DEMO / "inputs" / "cross.npy", "--kernels")
    (run,), (port,) = document["runs"], as_json("check", SHAPES, "--estimate")["inputs"]
    parts = {
        "a TensorInfo in JSON": port,
        "midge run --json": document,
        **{f"    runs.{key}": items[0] for key, items in run.items()},
    }
    return [f"{title}: {', '.join(keys)}" for title, keys in parts.items()]


def _command(name, command):
    arguments = command.collect_usage_pieces(click.Context(command))[1:]
    options = [each for each in command.params if isinstance(each, click.Option)]
    return " ".join(["midge", name, *arguments, *("/".join(o.opts + o.secondary_opts) for o in options)])


def _c_names():
    """Of a model, and then of chains that between them have every part."""
    b = midge.GraphBuilder()
    grid = b.build(b.op("RELU", [b.input((1, 2, 2, 3))]))
    camera = midge.Preprocessing(camera="gray", range=(0, 1))
    chains = [
        (SHAPES, midge.Chain(preprocessing=midge.Preprocessing(features="mlperf-kws,mfcc=24"))),
        (grid, midge.Chain(preprocessing=camera, boxes=midge.Boxes("fomo"))),
    ]
    return [*_names_in("name.h", [(SHAPES, None)]), *_names_in("name_chain.h", chains)]


def _names_in(file, exports):
    header = ""
    for model, chain in exports:
        with tempfile.TemporaryDirectory() as folder:
            midge.export_c(model, folder, name="name", self_test=True, chain=chain)
            header += Path(folder, file).read_text("utf-8")
    functions = re.findall(r"^(?:static inline )?(\w.*\bname_\w+\(.*\));?$", header, re.MULTILINE)
    functions = [each for each in functions if not re.search(r"name_[0-9a-f]{8}\(", each)]
    types = re.findall(r"^(?:typedef \w+|}) (\w+);", header, re.MULTILINE)
    macros = re.findall(r"^#define (NAME_\w+) ", header, re.MULTILINE)
    return [*dict.fromkeys(functions), *(" ".join(dict.fromkeys(names)) for names in (types, macros))]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
