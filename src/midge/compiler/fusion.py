"""Offers each chain of steps to the target's kernels, which may take it as one."""

from dataclasses import replace

from midge.isa import Target
from midge.kernels import Choice, select_tuned_kernel
from midge.steps import Block, Fused, Producer, Program, Step
from midge.steps.base import Readers, readers_of

_LONGEST_CHAIN = 7


def fuse(program: Program, target: Target) -> tuple[Program, dict[Step, Choice]]:
    """Also gives the kernels of the fused steps."""
    readers, start = readers_of(program), 0
    body: Block = []
    choices: dict[Step, Choice] = {}
    while start < len(program.body):
        body.append(program.body[start])
        for step in reversed(_chains(program.body[start : start + _LONGEST_CHAIN], readers)):
            if choice := select_tuned_kernel(step, target, {}):
                body[-1], choices[step] = step, choice
                break
        start += len(body[-1].parts)
    return replace(program, body=body), choices


def _chains(steps: Block, readers: Readers) -> list[Fused]:
    """Those that begin with the first step, from the shortest."""
    chain: list[Producer] = []
    for step in steps:
        if not isinstance(step, Producer) or (chain and not _continues(chain, step, readers)):
            break
        chain.append(step)
    return [
        Fused(last.output, chain[:count], origin=steps[0].origin) for count, last in enumerate(chain[1:], 2)
    ]


def _continues(chain: list[Producer], step: Producer, readers: Readers) -> bool:
    between = chain[-1].output
    views = [between, *(view for view in step.reads if view.buffer is between.buffer)]
    overwrites = any(view.buffer is step.output.buffer for each in (*chain, step) for view in each.reads)
    return set(readers[between.buffer]) == {step} and all(v.is_whole_tensor for v in views) and not overwrites
