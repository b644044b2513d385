"""How much memory stays behind when a model is loaded, run and dropped: python -m benchmarks.loads MODEL"""

import ctypes
import gc
import statistics
import sys
from pathlib import Path

import click
import numpy as np

import midge

CAN_MEASURE = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "mallinfo2")
_ROUNDS = 5


class _MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def _bytes_in_use():
    """The heap, with Python's small objects at 64 bytes each, and the pages that hold machine code."""
    sys._clear_type_cache()  # it holds on to a few thousand names
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _MallocInfo
    counts = mallinfo2().counts
    heap = counts[4] + counts[7] + 64 * sys.getallocatedblocks()  # hblkhd and uordblks
    regions = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [region[0].split("-") for region in regions if "x" in region[1]]
    return heap, sum(int(end, 16) - int(start, 16) for start, end in spans)


def growth_a_load(model, count):
    """Of the heap and of code. The median of five rounds, as Python's own tables grow once in a while."""
    readings = [_bytes_in_use()]
    for _ in range(_ROUNDS):
        for _ in range(count // _ROUNDS):
            loaded = midge.load(model)
            loaded.run_batch(*(np.zeros((2, *info.shape), info.dtype) for info in loaded.inputs), stream=True)
            del loaded
        readings.append(_bytes_in_use())
    return [statistics.median(steps) / (count // _ROUNDS) for steps in np.diff(readings, axis=0).T]


@click.command()
@click.argument("model")
@click.option("--count", default=10_000, show_default=True)
def main(model, count):
    heap_bytes, code_bytes = growth_a_load(model, count)
    print(f"{count:,} loads: {heap_bytes:.1f} bytes of heap and {code_bytes:.1f} of code stay from each")


if __name__ == "__main__":
    main()
