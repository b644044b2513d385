"""Compiles LLVM IR to object files, and loads them into this process."""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from midge.emit.llvm import TUNED
from midge.errors import RunError

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

# With no argument types ctypes converts nothing, which halves the cost of a call. It releases the GIL.
_ENTRY_POINT = ctypes.CFUNCTYPE(ctypes.c_int32)


def host_cpu() -> str:
    return str(llvm.get_host_cpu_name())


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compile_objects(units: Sequence[str], features: Sequence[str], triple: str | None = None) -> list[bytes]:
    """Code that uses no instructions but the baseline's and `features`. Each unit gets a thread."""
    first, *others = (partial(_compile, unit, features, triple) for unit in units)
    with ThreadPoolExecutor(len(units), "midge") as pool:
        futures = [pool.submit(job) for job in others]
        return [first(), *(future.result() for future in futures)]


def _compile(text: str, features: Sequence[str], triple: str | None) -> bytes:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(features, triple)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _optimise(module, machine)
        return _emit_object(module, machine)


def _emit_object(module: Any, machine: Any) -> bytes:
    """`machine.emit_object` without llvmlite's one lock, which modules in different contexts do not need."""
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


class Library:
    """Object files in memory. Their code lives as long as it does."""

    def __init__(self, objects: Sequence[bytes]) -> None:
        try:
            llvm.check_jit_execution()  # LLVM would ignore the refusal, and the first call would crash
        except OSError:
            raise RunError(
                "this system does not let Python run code that it has generated. Use the reference engine."
            ) from None
        context = llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", context), _machine(()))
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        # Left to the garbage collector, the context could go before the engine that lives in it.
        weakref.finalize(self, _close, self._engine, context).atexit = False

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def function(self, name: str) -> Callable[..., int]:
        return _ENTRY_POINT(self.address(name))


def _machine(features: Sequence[str], triple: str | None = None) -> Any:
    return llvm.Target.from_triple(triple or llvm.get_process_triple()).create_target_machine(
        features=",".join(f"+{feature}" for feature in features), opt=2, jit=True
    )


def _close(*resources: Any) -> None:
    for resource in resources:
        resource.close()


def _optimise(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The kernels come vectorised and unrolled.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    thorough, quick = builder.getFunctionPassManager(), llvm.create_new_function_pass_manager()
    quick.add_sroa_pass()
    quick.add_loop_rotate_pass()
    quick.add_instruction_combine_pass()
    quick.add_simplify_cfg_pass()
    try:
        for function in module.functions:
            if not function.is_declaration:
                is_tuned = any(TUNED.encode() in attributes for attributes in function.attributes)
                (quick if is_tuned else thorough).run(function, builder)
    finally:  # in llvmlite 0.50 their `close` frees nothing, which would lose 80 KB a model
        for manager in (thorough, quick):
            llvm.NewPassManager._dispose(manager)
            manager.detach()
