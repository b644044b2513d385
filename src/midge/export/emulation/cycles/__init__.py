"""Models of the cycles that a core takes for the instructions that QEMU ran. None is a measurement."""

from midge.export.emulation.cycles.llvm_mca import MODELLED_CORES, find_llvm_mca

TIMED_CORE = "cortex-m4"  # the one that is modelled from Arm's table of timings
MOST_LOGGED = 200_000_000  # instructions. A model of cycles reads a log of the whole run.


def cycle_model(target: str, wait_states: int = 0) -> str | None:
    """The words that label a target's cycles. None if it has no model, or the model's tool is missing."""
    if target == TIMED_CORE:
        flash = f"{wait_states} flash wait states" if wait_states else "no wait states"
        return f"Arm's timings for Cortex-M4, with {flash}"
    if target in MODELLED_CORES and (tools := find_llvm_mca()):
        return f"llvm-mca {tools.version} for {target.title()}, with no wait states"
    return None


__all__ = ["MODELLED_CORES", "MOST_LOGGED", "TIMED_CORE", "cycle_model"]
