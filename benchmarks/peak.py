"""The most int8 multiply-accumulates a second that this core does, with the instructions that midge uses."""

import ctypes

import numpy as np

from midge.dtypes import INT8, INT16, INT32, UINT8
from midge.emit.llvm import print_module
from midge.emit.llvm_driver import Frame
from midge.engines import jit
from midge.engines.native import aligned_zeros
from midge.ir import Builder, Function, Memory, Pointer, const, splat
from midge.ir.statements import Call
from midge.kernels.cpu.simd.dot import DotProduct
from midge.targets import host_target

_TURNS, _REPEATS = 32, 200
_ROWS, _COLUMNS = 6, 2  # of sums


def peak_loop(isa):
    """A function that does nothing but multiply values in the first cache, and how many it multiplies."""
    target = host_target(isa)
    machine = target.simd
    products = DotProduct(machine, machine.byte_operand or INT16, 0, machine.lanes, may_reorder=True)
    scratch, state = (Memory(name, UINT8, writable=True) for name in ("scratch", "state"))

    b = Builder()
    sums = [b.mutable("sum", splat(const(0, INT32), machine.lanes)) for _ in range(_ROWS * _COLUMNS)]
    with b.loop("repeat", _REPEATS), b.loop("turn", _TURNS) as turn:
        vectors = [Pointer.at(scratch) + (turn + index) * machine.bytes for index in range(_ROWS + _COLUMNS)]
        weight_type = INT8 if machine.byte_operand else INT16
        weights = [b.let("weights", each.load(products.size, weight_type)) for each in vectors[_ROWS:]]
        for row, pointer in enumerate(vectors[:_ROWS]):
            x = b.let("x", pointer.load(products.size, products.operand))
            for total, vector in zip(sums[row * _COLUMNS :], weights, strict=False):
                b.assign(total, products.add(total, x, vector))
    for index, total in enumerate(sums):
        b.store(Pointer.at(state, index * machine.bytes), total.bits_as(UINT8))

    call = Call(Function("peak", [scratch, state], b.body), [Pointer.at(scratch), Pointer.at(state)])
    module = print_module([Function("invoke", [scratch, state], [call])], target, jit.host_cpu())
    library = jit.Library(jit.compile_objects(module.units, target.features))
    memory = aligned_zeros(1 << 13, target.alignment)
    memory[:] = np.arange(memory.size)
    frame, function = (
        Frame(memory.ctypes.data, memory.ctypes.data + memory.size // 2),
        library.function("invoke"),
    )

    def run(keep_alive=(library, memory)):
        function(ctypes.byref(frame))

    return run, _REPEATS * _TURNS * len(sums) * products.size
