"""The result of a check in words and rows, for the terminal and the report alike."""

from collections.abc import Iterator

from midge.api import Finding, TensorInfo
from midge.tools.chain import ChainCost
from midge.tools.check import Check

PORT_COLUMNS = ["", "name", "type", "scale", "zero point"]
NO_FINDINGS = "midge knows of no place where stock TFLM would refuse this model, abort or be wrong."

VERDICTS = {"refuses": "TFLM refuses", "aborts": "TFLM aborts", "wrong": "TFLM is silently wrong"}
_ARITHMETICS = {
    "tflm-legacy": "TFLM before 13 October 2026, also with CMSIS-NN or esp-nn",
    "tflm-single-rounding": "a build with TFLITE_SINGLE_ROUNDING",
}


def port_rows(result: Check) -> Iterator[tuple[str, ...]]:
    for role, infos in (("input", result.inputs), ("output", result.outputs)):
        for info in infos:
            yield role, info.name, f"{info._type}{list(info.shape)}", *_quantization(info)


def _quantization(info: TensorInfo) -> tuple[str, str]:
    if info.quantization is None:
        return "-", "-"
    if info.quantization.per_channel:
        return "per channel", "per channel"
    return f"{info.quantization.scales[0]:.6g}", str(info.quantization.zero_points[0])


def memory_rows(result: Check) -> list[tuple[str, str, str]]:
    def used(size: int, budget: int | None) -> str:
        return f"{size / budget:.1%} of {budget:,}" if budget else ""

    state = f", with {result.state_bytes:,} of state" if result.state_bytes else ""
    measured = result.measured_stack_bytes
    stack = "at most" if measured is None else f"at most; {measured:,} in a run under QEMU"
    about, method = (
        ("~", "estimated") if result.flash_method == "estimated" else ("", "measured in the linked image")
    )
    return [
        ("RAM", f"{result.ram_bytes:,}", used(result.ram_bytes, result.ram_budget)),
        ("  chain" if result.chain else "  arena", f"{result.arena_bytes:,}", f"exact{state}"),
        ("  stack", f"{result.stack_bytes:,}", stack),
        ("flash", f"{about}{result.flash_bytes:,}", used(result.flash_bytes, result.flash_budget)),
        ("  code", f"{about}{result.code_bytes:,}", method),
        ("  constants", f"{about}{result.constant_bytes:,}", method),
    ]


def memory_notes(result: Check) -> Iterator[str]:
    if peak := result.peak:
        yield (
            f"Memory peaks at op {peak.index} ({peak.op}), with {peak.live_bytes:,} bytes in use. "
            f"It reads {peak.input_bytes:,} and writes {peak.output_bytes:,}."
        )
    if result.bands:
        yield str(result.bands)
    if result.chain:
        yield from _chain_notes(result.chain)
    if result.flash_method == "estimated":
        from midge.export.emulation import BOARDS
        from midge.tools.fit import has_compiler

        missing = f" Measuring takes {BOARDS[result.target].compiler.program}, which is not on the PATH."
        error = f"Figures with ~ are estimates, within {result.flash_error_bytes:,} bytes of a linked image."
        yield error + missing * (not has_compiler(result.target))


def _chain_notes(cost: ChainCost) -> Iterator[str]:
    if cost.instructions is None:
        yield "The chain's time was not counted. That takes a build, and a run under QEMU."
        return
    cycles = f"{cost.estimated_cycles:,} cycles and " if cost.estimated_cycles else ""
    sensing = f", of which {cost.sensor_instructions:,} make its input" * bool(cost.sensor_instructions)
    yield f"A run takes {cycles}{cost.instructions:,} instructions{sensing}."
    if cost.instructions_a_second:
        cycles = f" and {cost.cycles_a_second / 1e6:,.1f} million cycles" if cost.cycles_a_second else ""
        instructions = f"{cost.instructions_a_second / 1e6:,.1f} million instructions"
        yield f"At {cost.runs_a_second:g} runs a second, each second takes {instructions}{cycles}."
    if cost.cycle_model:
        yield f"Cycles are from a model, not from a chip: {cost.cycle_model}."


def finding(found: Finding) -> str:
    return f"{VERDICTS[found.verdict]}{f' with {found.build}' if found.build else ''}: {found}"


def tflm_notes(result: Check) -> Iterator[str]:
    if result.other_arithmetics:
        others = " and ".join(f"{name} ({_ARITHMETICS[name]})" for name in result.other_arithmetics)
        yield f"Its integers depend on --arithmetic: they can differ between tflm and {others}."
    if result.tflm_arena_bytes is not None:
        yield (
            f"With its reference kernels, TFLM needs an arena of at most {result.tflm_arena_bytes:,} bytes, "
            f"of which {result.tflm_tensor_bytes:,} are tensors and scratch."
        )


def verdict(result: Check) -> str:
    """An estimate counts at its worst for "fits", and at its best for "does not fit"."""
    needs = [
        ("RAM", result.ram_bytes, result.ram_budget, 0),
        ("flash", result.flash_bytes, result.flash_budget, result.flash_error_bytes),
    ]
    margins = [(name, budget - size, error) for name, size, budget, error in needs if budget is not None]
    about = "about " * bool(result.flash_error_bytes)
    if not margins:
        return f"It takes {result.ram_bytes:,} bytes of RAM and {about}{result.flash_bytes:,} of flash."
    if result.fits:
        spare = (
            f"{'at least ' * bool(error)}{left - error:,} bytes of {name}" for name, left, error in margins
        )
        return f"It fits, with {' and '.join(spare)} to spare."
    if over := [
        f"{'about ' * bool(error)}{-left:,} bytes more {name}"
        for name, left, error in margins
        if left < -error
    ]:
        return f"It does not fit: it needs {' and '.join(over)}."
    return "It may not fit: the estimate of its flash is too near the budget to tell. Measure it."
