"""Compiles, links and runs firmware for one board, in a folder of its own."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from midge.errors import InputError
from midge.export.emulation.boards import Board, Machine, Tool
from midge.export.emulation.builds import CPP_SUFFIXES, RELEASE_BUILD, Build, Extras
from midge.export.rendering import render

HARNESS = Path(__file__).with_name("harness")
WARNINGS = ("-Wall", "-Wextra", "-Wcast-align", "-Werror")
_MESSAGE_LINES = 20
# The flags that all of a firmware's files must agree on, and that the harness's start-up code gets too.
_ABI_FLAGS = ("-m", "--target=", "-ffixed-", "-fshort-")
# The flags that pick among gcc's libraries. It would refuse others of clang's.
_LIBRARY_FLAGS = ("-mcpu=", "-march=", "-mthumb", "-mfpu=", "-mfloat-abi=", "-mabi=")


class TooLarge(InputError):
    """The firmware does not fit the emulated board."""


@dataclass(frozen=True)
class Sizes:
    code: int
    constants: int
    writable: int


class Toolchain:
    def __init__(self, board: Board, folder: Path, extras: Extras, build: Build = RELEASE_BUILD) -> None:
        self._board, self._folder, self._build = board, folder.absolute(), build
        self._objects: dict[tuple[Path, tuple[str, ...]], Path] = {}
        self._has_cpp = False
        self._compiler = build.compiler or (board.compiler.program,)
        self._is_clang = bool(build.compiler) and "clang" in self._ask(*self._compiler, "--version")
        self._machine = board.machine_for(build.flags)
        self._flags = [*board.flags_under(build.flags), *build.flags]
        self._flags += [f"-I{include}" for include in extras.include_folders]
        self._flags += [f"-D{define}" for define in extras.defines]
        if self._machine:
            target = [f"--target={board.triple}"] * self._is_clang
            self._flags = [*target, "-ffreestanding", "-fbuiltin", *self._flags]

    def compile(self, source: Path, *flags: str, is_ours: bool = True) -> Path:
        """A strict build holds midge's own files to its warnings, and leaves the user's alone."""
        if source.suffix in (".o", ".a"):
            return source.absolute()
        is_cpp = source.suffix in CPP_SUFFIXES
        self._has_cpp |= is_cpp
        common = [
            flag for flag in self._flags if not (is_cpp and flag.startswith("-std=") and "++" not in flag)
        ]
        if is_cpp:
            common += ["-fno-exceptions", "-fno-rtti"] if self._machine else []
        elif is_ours and self._build.is_strict:
            common += [*WARNINGS, *([] if "++" in " ".join((*self._compiler, *common)) else ["-std=c99"])]
        return self._object(source, (*common, *flags))

    def link(self, objects: Sequence[Path]) -> None:
        """Make the firmware that `run` runs. The objects define `int main(void)`."""
        self._link("firmware.elf", [*objects, *self._harness(self._board.start_up)], self._machine)

    def sizes(self, objects: Sequence[Path], roots: Sequence[str]) -> Sizes:
        """What some functions take, with all that they pull in from the objects and the compiler."""
        flags = [f"-Wl,--entry={roots[0]}", *(f"-Wl,-u,{root}" for root in roots)]
        machine = self._machine and self._machine.without_limits()
        with self._link("sizes.elf", objects, machine, *flags).open("rb") as file:
            sections = [
                (section["sh_flags"], section["sh_size"]) for section in ELFFile(file).iter_sections()
            ]

        def total(kind: int) -> int:
            return sum(size for flags, size in sections if flags & kind)

        code, writable = total(SH_FLAGS.SHF_EXECINSTR), total(SH_FLAGS.SHF_WRITE)
        return Sizes(code, total(SH_FLAGS.SHF_ALLOC) - code - writable, writable)

    def run(
        self, timeout: float, shift: int | None = None, plugin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """With `shift`, each instruction takes 2**shift nanoseconds of the machine's time."""
        counting = "" if shift is None else f"-icount shift={shift},align=off,sleep=off"
        return call_tool(self._command(counting + f" -plugin {plugin}" * bool(plugin)), self._folder, timeout)

    @contextmanager
    def logged(self) -> Iterator[Iterable[str]]:
        """Runs the firmware, and gives QEMU's log of each block of instructions as it comes."""
        command, none = self._command("-d in_asm,exec,nochain"), subprocess.DEVNULL
        with subprocess.Popen(
            command, cwd=self._folder, stdin=none, stdout=none, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                yield process.stderr or ()
            finally:
                process.kill()

    def _command(self, more: str) -> list[str]:
        if (machine := self._machine) is None:
            return [str(self._folder / "firmware.elf")]
        options = f"{machine.options} -nic none -display none -monitor none -serial null -semihosting"
        return [machine.emulator.program, *f"{options} {more} {machine.loading}".split()]

    def _object(self, source: Path, flags: tuple[str, ...]) -> Path:
        if (source, flags) not in self._objects:
            output = self._folder / f"{len(self._objects)}-{source.stem}.o"
            # Debian's cross compilers come without a C library.
            headers = ["-idirafter", str(HARNESS / "libc")] if self._machine else []
            self._call_compiler(*flags, *headers, "-c", source.absolute(), "-o", output)
            self._objects[source, flags] = output
        return self._objects[source, flags]

    def _harness(self, names: Sequence[str]) -> list[Path]:
        """Start-up code and library routines, which a build's instrumentation must leave alone."""
        flags = [*filter(_is_abi_flag, self._flags), *RELEASE_BUILD.flags, "-x", "c", "-w"]
        if self._machine:  # without the last flag, the loop in memset would become a call of memset
            flags += [
                "-ffreestanding",
                "-fno-builtin" if self._is_clang else "-fno-tree-loop-distribute-patterns",
            ]
        return [self._object(HARNESS / name, tuple(flags)) for name in names]

    def _link(self, name: str, objects: Sequence[Path], machine: Machine | None, *flags: str) -> Path:
        libraries: list[str | Path] = ["-lm", *["-lstdc++"] * self._has_cpp]
        if machine:
            script = self._folder / "link.ld"
            script.write_text(render("emulation/link.ld", machine=machine, shift=self._build.shift))
            libraries = [
                *self._harness(self._board.runtime),
                "-nostdlib",
                f"-Wl,-T,{script}",
                "-Wl,--gc-sections",
            ]
            libraries += self._clang_libraries() if self._is_clang else [self._libgcc(*self._compiler)]
        output = self._folder / name
        self._call_compiler(*self._flags, *flags, "-w", "-x", "none", *objects, *libraries, "-o", output)
        return output

    def _clang_libraries(self) -> list[str]:
        """A desktop's clang has no routines for the core, and may have no linker. Then gcc's serve."""
        abi, gcc = list(filter(_is_abi_flag, self._flags)), self._board.compiler.program
        library = self._ask(*self._compiler, *abi, "-print-libgcc-file-name")
        if not Path(library).is_file():
            library = self._libgcc(gcc)
        linker = shutil.which(self._ask(*self._compiler, "-print-prog-name=ld.lld"))
        return [library, f"--ld-path={linker or self._ask(gcc, '-print-prog-name=ld')}", "-fuse-ld=lld"]

    def _libgcc(self, *gcc: str) -> str:
        """gcc finds no library for a RISC-V with further extensions, so it is asked without them."""
        flags = (flag for flag in self._flags if flag.startswith(_LIBRARY_FLAGS))
        plain = (re.sub(r"(-march=rv32[a-u]*).*", r"\1", flag) for flag in flags)
        return self._ask(*gcc, *plain, "-print-libgcc-file-name")

    def _ask(self, *command: str) -> str:
        if not shutil.which(command[0]):
            raise InputError(f"cannot find the compiler {command[0]}.")
        return call_tool(command).stdout.strip()

    def _call_compiler(self, *arguments: str | Path) -> None:
        """Runs the compiler in the user's own folder, which relative paths among the flags refer to."""
        result = call_tool([*self._compiler, *map(str, arguments)])
        if result.returncode == 0:
            return
        kind, remedy = InputError, ""
        if "overflowed" in result.stderr:
            kind, remedy = (
                TooLarge,
                " The model does not fit the emulated board; the target c99 has no such limit.",
            )
        elif any(
            words in result.stderr for words in ("undefined reference", "undefined symbol", "No such file")
        ):
            remedy = " Give the sources and include folders of any vendor kernels and custom ops."
        lines = result.stderr.replace(f"{self._folder}{os.sep}", "").splitlines()[:_MESSAGE_LINES]
        failure = f"{' '.join(self._compiler)} could not build the export (exit status {result.returncode})."
        raise kind("\n".join([failure + remedy, *lines]))


def _is_abi_flag(flag: str) -> bool:
    return flag.startswith(_ABI_FLAGS) and flag != "-mllvm"


def call_tool(
    command: Sequence[str], folder: Path | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}.") from None


def tools_of(board: Board) -> list[Tool]:
    return [board.compiler, *([board.machine.emulator] if board.machine else [])]


def require_tools(tools: Iterable[Tool]) -> None:
    if missing := [tool for tool in tools if not shutil.which(tool.program)]:
        raise InputError(
            f"cannot find {' or '.join(tool.program for tool in missing)} on the PATH. On Debian or Ubuntu: "
            f"sudo apt-get install {' '.join(tool.package for tool in missing)}"
        )
