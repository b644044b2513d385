"""Finds the float steps whose rounding cannot reach an integer, and lets their kernels reorder sums."""

from dataclasses import replace

from midge.steps import Block, Program, walk
from midge.steps.base import writers_of


def free_float_order(program: Program) -> Program:
    steps, writers = walk(program.body), writers_of(program)
    pending = [step for step in steps if any(not view.dtype.is_float for view in step.writes)]
    ordered = set(pending)
    while pending:
        for view in pending.pop().reads:
            sources = [step for step in writers.pop(view.buffer, []) if step not in ordered]
            ordered.update(sources)
            pending += sources

    def freed(block: Block) -> Block:
        return [
            step.with_blocks([freed(nested) for nested in step.blocks])
            if step.blocks or step in ordered
            else replace(step, may_reorder=True)
            for step in block
        ]

    return replace(program, body=freed(program.body))
