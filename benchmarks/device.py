"""Measures the headline models on each emulated core, beside TFLM with CMSIS-NN.

The export is built by gcc at -O2 and run under QEMU. The peer is not built here. Its figures are of
TFLM 90b983c with CMSIS-NN 99f736a, linked with only each model's int8 ops: bytes at gcc 12.2 -O2, and
the fewest instructions of several builds, under QEMU 7.2.
"""

import argparse
import json
import statistics
from math import isnan, nan
from pathlib import Path
from typing import NamedTuple

import numpy as np

from midge.api.model import load_program
from midge.compiler import Goal
from midge.export.emulation import BOARDS, Emulator
from midge.export.emulation.cycles import TIMED_CORE, cycle_model
from midge.export.generate import generate
from midge.ops import count_macs
from midge.tools.trial_inputs import trial_inputs
from tests.support.needs import HEADLINE_MODELS, headline

CORES = [target for target, board in BOARDS.items() if board.machine]
RECORD = Path(__file__).with_name("device_counts.json")  # a test holds later counts to these

# In the order of HEADLINE_MODELS. RAM is the arena and the stack. Flash is the code and the model file.
PEER_RAM = [23_664, 101_552, 55_840, 3_136, 17_268]
PEER_FLASH = [108_048, 387_400, 150_412, 304_840, 126_096]
PEER_INSTRUCTIONS = {
    "cortex-m4": [7_226_875, 22_609_007, 28_505_018, 573_207, 2_116_652],
    "cortex-m55": [1_724_306, 6_134_794, 4_512_526, 63_286, 388_117],
}
# Thousands of cycles under the same models, of CMSIS-NN's convolution, depthwise and dense calls at -O3.
PEER_CYCLES = {
    "cortex-m4": [9_324, nan, 33_728, 720, 2_713],
    "cortex-m7": [5_793, nan, 21_160, 494, 1_687],
    "cortex-m55": [1_960, nan, 4_469, nan, 444],
    "cortex-m85": [2_162, nan, 5_947, nan, 532],
}
PEER_WAIT_STATES, PEER_CYCLES_WITH_WAITS = 5, [9_730, nan, 36_048, 808, 2_899]


class Figures(NamedTuple):
    macs: int
    ram: int
    flash: int
    instructions: int
    cycles: int | None  # where the core has a model
    flash_misses: int | None  # on Cortex-M4, if asked for


def measure(name, target, optimize="balanced", models_flash=False):
    program = load_program(headline(name))
    (inputs,) = trial_inputs(program, [], 1)
    export = generate(program, target=target, optimize=optimize)
    with Emulator.of(export) as emulator:
        stack_bytes, sizes = emulator.run([inputs]).stack_bytes, emulator.sizes()
        return Figures(
            sum(map(count_macs, program.main.ops)),
            export.compiled.layout.arena_bytes + stack_bytes + sizes.writable,
            sizes.code + sizes.constants,
            sum(emulator.count_instructions(inputs)),
            sum(emulator.estimate_cycles(inputs)) if cycle_model(target) else None,
            sum(emulator.count_flash_misses(inputs)) if models_flash and target == TIMED_CORE else None,
        )


def columns(target, figures, wait_states=PEER_WAIT_STATES):
    """Counts and ratios by their titles, each with a value for every headline model."""
    macs, ram, flash, instructions, cycles, misses = map(np.array, zip(*figures, strict=True))
    found = {"Instructions": instructions, "Per MAC": instructions / macs}
    if target in PEER_INSTRUCTIONS:
        found["Times fewer"] = PEER_INSTRUCTIONS[target] / instructions
    if cycles[0] is not None:
        found |= {"Modelled cycles": cycles, "Peer / cycles": 1000 * np.array(PEER_CYCLES[target]) / cycles}
    if misses[0] is not None:
        waiting = found[f"With {wait_states} wait states"] = cycles + wait_states * misses
        if wait_states == PEER_WAIT_STATES:
            found["Peer / those"] = 1000 * np.array(PEER_CYCLES_WITH_WAITS) / waiting
    if target != "cortex-m4":
        return found | {"RAM": ram, "Flash": flash}
    return found | {
        "RAM": ram,
        "RAM / peer": ram / PEER_RAM,
        "Flash": flash,
        "Flash / peer": flash / PEER_FLASH,
    }


def cell(value):
    """A ratio is NaN where the peer has no figure."""
    return "-" if isnan(value) else f"{value:.2f}" if isinstance(value, float) else f"{value:,}"


def print_table(title, table):
    rows = [[title, *table], ["---", *["--:"] * len(table)]]
    for name, *values in zip(HEADLINE_MODELS, *table.values(), strict=True):
        rows.append([name, *map(cell, values)])
    means = (cell(statistics.geometric_mean(v[v > 0])) if v.dtype.kind == "f" else "" for v in table.values())
    for row in [*rows, ["Geometric mean", *means]]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=CORES, help="all of them, if not given")
    parser.add_argument("--optimize", default="balanced", choices=[goal.value for goal in Goal])
    parser.add_argument("--wait-states", type=int, default=PEER_WAIT_STATES, help="of a Cortex-M4's flash")
    parser.add_argument("--record", action="store_true", help=f"write the counts to {RECORD.name}")
    options = parser.parse_args()
    if options.record and (options.target or options.optimize != "balanced"):
        parser.error("--record takes every target, with the default options")
    counts = {}
    for target in options.target or CORES:
        figures = [
            measure(name, target, options.optimize, options.wait_states > 0) for name in HEADLINE_MODELS
        ]
        if label := cycle_model(target):
            print(f"Cycles are from a model, not from a chip: {label}.\n")
        print_table(target, columns(target, figures, options.wait_states))
        counts[target] = {
            name: {"instructions": each.instructions, "cycles": each.cycles}
            for name, each in zip(HEADLINE_MODELS, figures, strict=True)
        }
    if options.record:
        RECORD.write_text(json.dumps(counts, indent=1) + "\n")


if __name__ == "__main__":
    main()
