"""The ways to build an export: with which compiler and flags, and with what code of the user's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from midge.errors import InputError

CPP_SUFFIXES = (".cc", ".cpp")
_SOURCE_SUFFIXES = (".c", *CPP_SUFFIXES, ".s", ".S", ".o", ".a")
_SECTIONS = ("-ffunction-sections", "-fdata-sections")


@dataclass(frozen=True)
class Build:
    flags: tuple[str, ...] = ("-O2", *_SECTIONS)  # the board's own come first, unless these name a core
    compiler: tuple[str, ...] = ()  # a command. Empty for the board's gcc
    shift: int = 0  # bytes of padding before the export's code, and half as many before its constants
    is_strict: bool = True  # as C99, with warnings as errors

    def __str__(self) -> str:
        flags = shlex.join([*self.compiler, *(flag for flag in self.flags if flag not in _SECTIONS)])
        return (flags or "no flags") + f", linked {self.shift} bytes later" * bool(self.shift)


RELEASE_BUILD = Build()  # the one whose sizes and instruction counts midge quotes
_OTHER_BUILDS = (Build(("-Os", *_SECTIONS), shift=2), Build(("-O0", *_SECTIONS), shift=6))


def builds_to_verify(cc: str | None, cflags: str | None) -> list[Build]:
    """The user's flags at two addresses, or else a release build, a small one and a debug build."""
    compiler = _words(cc or "", "--cc")
    if cflags is None:
        return [replace(build, compiler=compiler) for build in (RELEASE_BUILD, *_OTHER_BUILDS)]
    return [Build(_words(cflags, "--cflags"), compiler, shift, is_strict=False) for shift in (0, 2)]


def _words(text: str, option: str) -> tuple[str, ...]:
    if not isinstance(text, str):
        raise InputError(f"{option} is one string, as a shell would be given it, not {text!r:.80}.")
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"cannot split {option} into words: {error}.") from None


@dataclass(frozen=True)
class Extras:
    """The user's own code, which vendor kernels and custom ops need."""

    sources: Sequence[Path] = ()  # C, C++, assembly, objects or archives
    include_folders: Sequence[Path] = ()
    defines: Sequence[str] = ()  # NAME or NAME=VALUE

    def __post_init__(self) -> None:
        for path in self.sources:
            if not path.is_file() or path.suffix not in _SOURCE_SUFFIXES:
                raise InputError(
                    f"{path}: a source must be a file that ends in {', '.join(_SOURCE_SUFFIXES)}."
                )
        for path in self.include_folders:
            if not path.is_dir():
                raise InputError(f"{path}: there is no such include folder.")
        if isinstance(self.defines, str):
            raise InputError(f"`defines` is a list, such as [{self.defines!r}].")
        for define in self.defines:
            if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?(=.*)?", define):
                raise InputError(f"{define!r} is not a define. Give NAME or NAME=VALUE.")
