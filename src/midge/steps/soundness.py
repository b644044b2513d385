"""What engines and kernels assume of a step, checked for every op in case its own checks missed something."""

from midge.errors import ModelError
from midge.limits import MAX_INT32
from midge.steps.base import Step
from midge.steps.buffers import Storage, View
from midge.steps.control import Switch, While
from midge.steps.conv import Conv
from midge.steps.elementwise import Pad
from midge.steps.foreign import Host
from midge.steps.reduce import Pool, Scan
from midge.steps.routine import Routine

UNSOUND = "has tensors whose shapes do not fit together. The file is damaged."


def check_step(step: Step) -> None:
    views = [*step.reads, *step.writes]
    if (size := max((view.buffer.nbytes for view in views), default=0)) > MAX_INT32:
        raise ModelError(f"needs a buffer of {size:,} bytes. The model is damaged, or too large for midge.")
    writes_a_constant = any(view.buffer.storage is Storage.CONSTANT for view in step.writes)
    if writes_a_constant or not all(map(_is_inside, views)) or not _shapes_agree(step):
        raise ModelError(UNSOUND)


def _is_inside(view: View) -> bool:
    least = min(view.shape, default=1)
    if len(view.shape) != len(view.strides) or least <= 0:
        return least == 0
    low, high = view.ends
    return view.offset + low >= 0 and view.offset + high < view.buffer.size


def _shapes_agree(step: Step) -> bool:
    match step:
        case Conv():
            return _window_fits(step) and _weights_fit(step)
        case Pool():
            return _window_fits(step) and step.input.shape[3] == step.output.shape[3]
        case Scan():
            return step.input.shape == step.output.shape and step.input.is_dense and step.output.is_dense
        case Pad():
            axes = zip(step.before, step.input.shape, step.output.shape, strict=True)
            return all(0 <= before <= outer - inner for before, inner, outer in axes)
        case Routine() | Host():
            return all(view.is_dense for view in (*step.reads, *step.writes))
        case While() | Switch():
            return step.reads[0].size == 1
    return True


def _window_fits(step: Conv | Pool) -> bool:
    source, output, (rows, columns) = step.input, step.output, step.window
    return (
        source.is_dense
        and output.is_dense
        and source.shape[1:-1] == (rows.input, columns.input)
        and output.shape[:-1] == (source.shape[0], rows.output, columns.output)
    )


def _weights_fit(step: Conv) -> bool:
    inputs, outputs, (rows, columns) = step.input.shape[3], step.output.shape[3], step.window
    return (
        step.weights.shape[:-1] == (outputs, rows.size, columns.size)
        and 0 < step.group_inputs <= inputs
        and inputs % step.group_inputs == outputs % step.groups == 0
        and (step.bias is None or (step.bias.is_dense and step.bias.size == outputs))
    )
