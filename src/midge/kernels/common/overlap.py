"""How far a kernel's output may overlap an input that it is the last to read.

A kernel that writes in order stores a pixel, or an element, only after it has read all earlier ones. So its
output can follow behind the input, in memory that has been read already. The *safe offset* is how many bytes
before the input the output must start for that.

A kernel that *reads ahead* may also store a pixel over the inputs of that same pixel. A convolution does if
it copies each window first, and a depthwise one if it finishes each channel before it stores it.
"""

import numpy as np

from midge.dtypes import Array
from midge.steps import Conv, Map, Pool, Step, View, WindowAxis


def safe_offsets(step: Step, reads_ahead: bool = False) -> dict[View, int]:
    """For each input that the output may overlap, the offset in bytes at which that is safe."""
    if isinstance(step, Map) and step.output.is_dense:
        growth = {view: step.output.dtype.size - view.dtype.size for view in step.inputs}
        return {
            view: max(extra, 0) * view.size
            for view, extra in growth.items()
            if view.is_dense and _may_alias(view, step.output)
        }
    if isinstance(step, Conv | Pool) and step.input.size and _may_alias(step.input, step.output):
        return {step.input: _windowed_offset(step, reads_ahead)}
    return {}


def _may_alias(a: View, b: View) -> bool:
    """A C compiler assumes that pointers to other types than these never meet."""
    return a.dtype is b.dtype or 1 in (a.dtype.size, b.dtype.size)


def _windowed_offset(step: Conv | Pool, reads_ahead: bool) -> int:
    """When a pixel is complete, it must end before the first input that is still needed."""
    rows, columns = step.window
    images, _, _, channels = step.input.shape
    image, row, column = np.ix_(np.arange(images), _first_cells(rows), _first_cells(columns))
    first_read = ((image * rows.input + row) * columns.input + column).ravel()
    still_needed = np.minimum.accumulate(first_read[::-1])[::-1] * channels * step.input.dtype.size
    ends = np.arange(1, len(first_read) + 1) * step.output.shape[3] * step.output.dtype.size
    return int((ends[:-1] - still_needed[1:] if reads_ahead else ends - still_needed).max(initial=0))


def _first_cells(slide: WindowAxis) -> Array:
    return np.asarray((np.arange(slide.output) * slide.stride - slide.padding).clip(0, slide.input - 1))
