import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import midge
from midge.export.emulation import Build, Emulator
from midge.export.generate import generate
from midge.export.packaging import packaged_files
from tests.support import needs
from tests.support.devices import need_tools
from tests.support.engines import prepared
from tests.support.exports import DEMO_MODEL, call, contents
from tests.support.harness import sample_inputs

MAIN = """
    #include "shapes.h"
    static uint8_t arena[SHAPES_ARENA_BYTES] __attribute__((aligned(16)));
    int main(void) { return shapes_self_test(arena) != 0; }
"""

# ESP-IDF and Zephyr are not installed. These stand for the commands of theirs that a package calls.
PROJECTS = {
    "cmake": "add_subdirectory(shapes)\ntarget_link_libraries(app PRIVATE midge::shapes)",
    "esp-idf": """
        function(idf_component_register)
            cmake_parse_arguments(ARG "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
            add_library(component STATIC ${ARG_SRCS})
            target_include_directories(component PUBLIC ${ARG_INCLUDE_DIRS})
        endfunction()
        add_subdirectory(shapes)
        target_link_libraries(app PRIVATE component)""",
    "zephyr": """
        macro(zephyr_library_named name)
            set(library ${name})
            add_library(${name} STATIC)
        endmacro()
        function(zephyr_library_sources)
            target_sources(${library} PRIVATE ${ARGN})
        endfunction()
        function(zephyr_include_directories)
            target_include_directories(app PRIVATE ${ARGN})
        endfunction()
        set(CONFIG_MIDGE_SHAPES y)
        add_subdirectory(shapes/zephyr)
        target_link_libraries(app PRIVATE midge_shapes)""",
}


def build(folder, package, *options, target="c99"):
    midge.export_c(
        DEMO_MODEL, folder / "shapes", name="shapes", target=target, package=package, self_test=True
    )
    (folder / "main.c").write_text(MAIN)
    head = "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_executable(app main.c)\n"
    (folder / "CMakeLists.txt").write_text(head + PROJECTS[package])
    call("cmake", "-S", folder, "-B", folder / "build", *options)
    call("cmake", "--build", folder / "build")
    return folder / "build" / "app"


@pytest.mark.parametrize("package", PROJECTS)
def test_cmake_builds_a_program_with_the_package(tmp_path, package):
    call(build(tmp_path / "with space", package))


@pytest.mark.parametrize("package", PROJECTS)
def test_the_kernels_are_optimised_whatever_the_projects_level(tmp_path, package):
    build(tmp_path, package, "-DCMAKE_C_FLAGS=-Og -ffast-math", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    commands = json.loads((tmp_path / "build" / "compile_commands.json").read_text())
    last_flags = {
        Path(each["file"]).name: re.findall(r" (-O\w+|-f[no-]*fast-math)", each["command"])[-2:]
        for each in commands
    }
    assert last_flags["shapes.c"] == ["-O2", "-fno-fast-math"]
    assert last_flags["main.c"] == ["-Og", "-ffast-math"]


@pytest.mark.emulated
def test_cmake_cross_builds_the_library(tmp_path):
    settings = {
        "SYSTEM_NAME": "Generic",
        "C_COMPILER": needs.program("arm-none-eabi-gcc"),
        "C_FLAGS": "-mcpu=cortex-m4 -mthumb --specs=nosys.specs",
    }
    options = [f"-DCMAKE_{key}={value}" for key, value in settings.items()]
    assert " T shapes_self_test" in call(
        "arm-none-eabi-nm", build(tmp_path, "cmake", *options, target="cortex-m4")
    )


def test_a_zephyr_module_names_files_that_it_has(tmp_path):
    midge.export_c(DEMO_MODEL, tmp_path, name="shapes", package="zephyr")
    settings = dict(line.split() for line in (tmp_path / "zephyr/module.yml").read_text().splitlines()[-2:])
    assert "CONFIG_MIDGE_SHAPES" in (tmp_path / settings["cmake:"] / "CMakeLists.txt").read_text()
    assert "\nconfig MIDGE_SHAPES\n" in (tmp_path / settings["kconfig:"]).read_text()


# Debian has no Arduino platform for a 32-bit core, so this stands for one.
_GCC = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -Os --specs=nosys.specs"
ARDUINO_PLATFORM = {
    "boards.txt": "board.name=Board\nboard.build.core=core\nboard.build.board=BOARD",
    "platform.txt": f"""name=Stand-in\nversion=1.0.0
recipe.c.o.pattern={_GCC} -c {{includes}} "{{source_file}}" -o "{{object_file}}"
recipe.cpp.o.pattern={_GCC} -c -fno-exceptions {{includes}} "{{source_file}}" -o "{{object_file}}"
recipe.preproc.macros={_GCC} -x c++ -E -CC {{includes}} "{{source_file}}" -o "{{preprocessed_file_path}}"
recipe.ar.pattern=arm-none-eabi-ar rcs "{{archive_file_path}}" "{{object_file}}"
recipe.c.combine.pattern={_GCC} {{object_files}} "{{build.path}}/{{archive_file}}" -o "{{build.path}}/elf"
""",
    "cores/core/Arduino.h": """#include <string.h>
        struct Port {
            void begin(long) {}
            template <class T> void print(T) {}
            template <class T> void println(T) {}
        };
        extern Port Serial;
        inline unsigned long micros() { return 0; }
        inline void delay(int) {}""",
    "cores/core/main.cpp": """#include "Arduino.h"
        Port Serial; void setup(), loop(); int main() { setup(); loop(); }""",
}


@pytest.mark.emulated
def test_arduino_builds_the_librarys_example(tmp_path):
    library, recipes = tmp_path / "libraries" / "shapes", "/usr/share/arduino-builder"
    midge.export_c(DEMO_MODEL, library, name="shapes", target=need_tools("cortex-m4"), package="arduino")
    for name, text in ARDUINO_PLATFORM.items():
        (path := tmp_path / "hardware" / "stand" / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "build").mkdir()
    options = {
        "hardware": tmp_path / "hardware",
        "tools": recipes,
        "libraries": library.parent,
        "fqbn": "stand:in:board",
        "build-path": tmp_path / "build",
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    call("arduino-builder", *flags, f"-hardware={recipes}", library / "examples/invoke/invoke.ino")
    assert " T shapes_invoke\n" in call("arm-none-eabi-nm", tmp_path / "build" / "elf")


@pytest.mark.emulated
@pytest.mark.parametrize("target", ["cortex-m0", "rv32imc"])
@pytest.mark.parametrize("level", ["-Os", "-Og", "-O0"])
def test_the_arduino_library_is_about_as_quick_as_a_release_build_at_a_sketchs_level(target, level):
    def instructions(export, build):
        with Emulator.of(export, build=build) as emulator:
            return sum(emulator.count_instructions(inputs))

    export = generate(prepared(DEMO_MODEL), target=need_tools(target))
    inputs = sample_inputs(DEMO_MODEL.read_bytes(), np.random.default_rng(0))[0]
    library = replace(
        export, files=export.files | {"model.c": packaged_files(export, "arduino")["src/model.c"]}
    )
    assert instructions(library, Build((level,))) <= 1.05 * instructions(export, Build(("-O2",)))


def test_changing_the_package_leaves_nothing_of_the_old_one(tmp_path):
    for package in ("arduino", "zephyr", "cmake", None):
        midge.export_c(DEMO_MODEL, tmp_path, package=package)
    assert set(contents(tmp_path)) == {"model.h", "model.c", "model_weights.c", "model_cycles.h"}
