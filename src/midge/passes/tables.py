"""Turns a chain of unary steps that starts from bytes into one table.

The float ops that a converter leaves between a DEQUANTIZE and a QUANTIZE are such a chain.
"""

from dataclasses import replace

from midge.dtypes import BOOL
from midge.fixedpoint.formulas import Lookup
from midge.ir import evaluate
from midge.steps import Block, Map, Program, Step, Storage, identity
from midge.steps.base import readers_of


def tabulate_chains(program: Program) -> Program:
    readers = readers_of(program)
    unary = {step: step for step in program.body if isinstance(step, Map) and _is_unary(step)}
    changes: dict[Step, Block] = {}
    for first in unary:
        source, chain = first.inputs[0], [first]
        if first in changes or source.dtype.size > 1 or source.dtype is BOOL:
            continue
        while len(following := readers[chain[-1].output.buffer]) == 1 and following[0] in unary:
            chain.append(unary[following[0]])
        while chain and chain[-1].output.dtype.size > 1:
            chain.pop()
        if len(chain) > 1:
            results = Lookup.inputs(source.dtype)
            for step in chain:
                results, changes[step] = evaluate(step.formula, results), []
            last = chain[-1]
            changes[last] = [
                replace(last, inputs=[source.reshape(*last.output.shape)], formula=Lookup(results))
            ]
    return program.replacing(changes)


def _is_unary(step: Map) -> bool:
    """Whether a step maps the whole of one tensor to the whole of another."""
    return (
        len(step.inputs) == 1
        and step.formula is not identity
        and all(
            view.is_dense and view.size == view.buffer.size and view.buffer.storage is Storage.ARENA
            for view in (step.output, *step.inputs)
        )
    )
