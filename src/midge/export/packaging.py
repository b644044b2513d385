"""Lays out an export's files: bare, or as a library that a build system finds."""

from dataclasses import dataclass, field

from midge.errors import InputError
from midge.export import esp_nn
from midge.export.context import Context
from midge.export.generate import Export
from midge.export.rendering import render


@dataclass(frozen=True)
class _Layout:
    templates: dict[str, str] = field(default_factory=dict)  # by the path that each is written to
    prefix: str = ""  # of the C files' paths
    preamble: str = ""  # of the file with the kernels


_OPTIMIZE = """\
/* An Arduino library cannot set flags, and a sketch is built for size or for debugging. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("O2")
/* A pragma brings back an optimization that gcc turns off for Thumb-1, where it loses registers. */
#if defined(__thumb__) && !defined(__thumb2__) && __GNUC__ >= 5
#pragma GCC optimize("no-ipa-ra")
#endif
#endif

"""


_LAYOUTS = {
    "cmake": _Layout({"CMakeLists.txt": "library.cmake"}),
    "esp-idf": _Layout({"CMakeLists.txt": "esp-idf.cmake"}),
    "zephyr": _Layout(
        {
            "zephyr/module.yml": "zephyr.yml",
            "zephyr/CMakeLists.txt": "zephyr.cmake",
            "zephyr/Kconfig": "zephyr.kconfig",
        }
    ),
    "arduino": _Layout(
        {"library.properties": "arduino.properties", "examples/invoke/invoke.ino": "arduino.ino"},
        "src/",
        _OPTIMIZE,
    ),
}
SUBFOLDERS = ("zephyr", "src", "examples/invoke")


def packaged_files(export: Export, package: str | None) -> dict[str, str]:
    """The text of each file, by its path."""
    if package is not None and package not in _LAYOUTS:
        raise InputError(f"there is no package format {package!r}. Use one of: {', '.join(_LAYOUTS)}.")
    if package == "arduino" and not export.name[0].isalpha():
        raise InputError(f"an Arduino library cannot be named {export.name!r}. Start the name with a letter.")
    layout = _LAYOUTS[package] if package else _Layout()
    # The model's, and those of a chain and its stages. Weights have no header of their own.
    kernel_files = [file for file in export.files if file.endswith(".c") and f"{file[:-1]}h" in export.files]
    values = {
        "name": export.name,
        "NAME": export.name.upper(),
        "sources": [file for file in export.files if not file.endswith(".h")],
        "kernel_files": kernel_files,
        "has_cpp": any(file.endswith(".cpp") for file in export.files),
        "target": export.compiled.target,
        "main": export.compiled.program.main,
        "context": Context.of(export.compiled) if export.blob else None,
    }
    code = export.files | {f"{export.name}_cycles.h": render("cycles.h", **values)}
    code |= {file: layout.preamble + code[file] for file in kernel_files}
    files = {layout.prefix + file: text for file, text in code.items()}
    if package == "esp-idf" and f'#include "{esp_nn.HEADER}"' in code[f"{export.name}.c"]:
        files["idf_component.yml"] = render("packages/esp-idf.yml")
    return files | {path: render(f"packages/{name}", **values) for path, name in layout.templates.items()}
