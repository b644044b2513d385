"""What a blob and slices cost, under QEMU: `python -m benchmarks.shipping [TARGET ...]`.

It prints the table in docs/shipping.md.
"""

import sys
from typing import NamedTuple

from midge.api.model import load_program
from midge.export.emulation import Emulator
from midge.export.generate import generate
from midge.tools.trial_inputs import trial_inputs
from tests.support import needs

MODELS = ["kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "ad01_int8"]
SLICE_WORK = 100 * 1024


class Figures(NamedTuple):
    instructions: int
    flash: int
    arena: int
    longest_slice: int | None


def measure(program, target, **options):
    export, runs = generate(program, target=target, **options), trial_inputs(program, [], 1)
    with Emulator.of(export) as emulator:
        sizes, instructions = emulator.sizes(), sum(emulator.count_instructions(runs[0]))
        longest = emulator.run(runs).slice_instructions if "slice_work" in options else None
    return Figures(instructions, sizes.code + sizes.constants, export.compiled.layout.arena_bytes, longest)


def ratios(figures, plain):
    return ", ".join(f"{ours / theirs:.2f}" for ours, theirs in zip(figures[:3], plain, strict=False))


def main(targets):
    print(
        "| Model | Target | `--updatable` | `--slice-work 100K` | Its longest slice |\n|---|---|---|---|--:|"
    )
    for name in MODELS:
        program = load_program(needs.headline(name))
        for target in targets:
            plain, updatable = measure(program, target), measure(program, target, updatable=True)
            sliced = measure(program, target, slice_work=SLICE_WORK)
            cells = [ratios(updatable, plain), ratios(sliced, plain), f"{sliced.longest_slice:,}"]
            print(f"| `{name}` | `{target}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["cortex-m0", "cortex-m4", "cortex-m55"])
