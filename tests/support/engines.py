"""Every way that midge can run a model, with the same interface as an oracle."""

import io
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import midge
from midge.api.description import Description
from midge.api.model import load_program
from midge.api.recipe import Recipe
from midge.api.signatures import Loaded
from midge.compiler import compile_program
from midge.compiler.proof import prove
from midge.engines import Binary, NativeCode, NativeEngine
from midge.engines.native import aligned_zeros
from midge.export.generate import generate
from midge.isa import Simd
from midge.targets import host_target
from midge.targets.host import runnable_targets
from tests.support import needs

GUARD_BYTES = 256
STRICT_C = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def outputs_of(result):
    return list(result) if isinstance(result, tuple) else [result]


def prepared(model, **options):
    return load_program(model, **options)


def reference(model, runs, **options):
    loaded = midge.load(model, engine="reference", **options)
    return [outputs_of(loaded.run(*inputs)) for inputs in runs]


def native(target, model, runs, **options):
    """In an arena that starts as noise, between guards that must survive, as must the inputs."""
    compiled = compile_program(program := prepared(model, **options), target)
    prove(compiled.layout, compiled.choices, compiled.options.keep)
    memory = aligned_zeros(compiled.layout.arena_bytes + 2 * GUARD_BYTES, target.alignment)
    memory[:] = noise = np.random.default_rng(0).integers(0, 256, memory.size, np.uint8)
    engine = NativeEngine(NativeCode(Binary.of(compiled)), "model", memory[GUARD_BYTES:-GUARD_BYTES])
    loaded = midge.Model(Loaded(Recipe(model), Description.of(program, compiled), engine))
    results = []
    for inputs in runs:
        results.append(outputs_of(loaded.run(*inputs)))
        assert [kept.tobytes() for kept in engine.inputs] == [given.tobytes() for given in inputs]
    for guard in (slice(GUARD_BYTES), slice(-GUARD_BYTES, None)):
        assert (memory[guard] == noise[guard]).all(), "wrote outside the arena"
    return results


def by_meaning(target):
    """An engine with the target's registers, where each instruction is what it means."""
    machine = Simd(**vars(target.simd))
    return partial(native, replace(target, features=host_target().features, simd=machine))


def host_c(model, runs, **options):
    return run_on_host(generate(prepared(model, **options)), runs)


def build_on_host(folder, files, compiler, flags):
    """Writes the files, builds them with every warning on, and returns the program."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    cpp_sources = list(folder.glob("*.cpp"))
    objects = [source.with_suffix(".o") for source in cpp_sources]
    commands = [[compiler, "-std=c++11", *STRICT_C[1:], *flags, "-c", source] for source in cpp_sources]
    commands.append([compiler, *STRICT_C, *flags, *folder.glob("*.c"), *objects, "-o", "model"])
    for program, *arguments in commands:
        built = subprocess.run(
            [needs.program(program), *arguments], cwd=folder, capture_output=True, text=True
        )
        assert built.returncode == 0, built.stderr
    return folder / "model"


def run_on_host(export, runs, compiler="gcc", flags=("-O1", *SANITIZERS), extra_files=None):
    """Build an export named "model" for this machine, and run it. One for Arm runs its portable code."""
    main = export.compiled.program.main
    files = (
        export.files | {"main.c": Path(__file__).with_name("host_main.c").read_text()} | (extra_files or {})
    )
    sizes = [
        f"-D{role}_SIZES=" + "".join(f"{tensor.nbytes}," for tensor in tensors) + "0"
        for role, tensors in (("INPUT", main.inputs), ("OUTPUT", main.outputs))
    ]
    with tempfile.TemporaryDirectory() as folder:
        program = build_on_host(Path(folder), files, compiler, [*flags, *sizes, "-DMODEL_PORTABLE"])
        given = b"".join(values.tobytes() for inputs in runs for values in inputs)
        ran = subprocess.run([program, str(len(runs))], input=given, capture_output=True, timeout=600)
    if ran.stderr.startswith(b"status"):
        status = int(ran.stderr.split()[1])
        raise midge.RunError(export.compiled.failures.get(status, f"status {status}"))
    assert ran.returncode == 0, ran.stderr.decode()
    stream = io.BytesIO(ran.stdout)
    return [
        [np.frombuffer(stream.read(t.nbytes), t.dtype.numpy).reshape(t.shape) for t in main.outputs]
        for _ in runs
    ]


def target_id(target):
    return target.name + "+vbmi" * ("avx512vbmi" in target.features)


ENGINES = {
    "reference": reference,
    **{target_id(target): partial(native, target) for target in runnable_targets()},
    "c": host_c,
}
