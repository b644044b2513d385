"""Removes the channels that training left dead, where that changes no integer.

A filter of zeros gives a constant. If it stays one through the depthwise layers and pools that follow, the
next convolution can add its share to the bias. A channel that the next convolution ignores can go too.
"""

from dataclasses import replace

import numpy as np

from midge.dtypes import INT8, INT16, Array
from midge.fixedpoint.formulas import Requantize
from midge.steps import Conv, Pool, Program, Step, Storage, View, Workspace
from midge.steps.base import Readers, readers_of


def remove_dead_filters(program: Program, granule: int, least_share: float = 0) -> Program:
    """Some dead channels stay if that leaves a multiple of `granule`, which kernels take at once.

    All of a layer's stay unless more than `least_share` of its channels can go.
    """
    readers = readers_of(program)
    current: dict[Step, Step] = {step: step for step in program.body}
    for first in program.body:
        chain = _chain(first, readers)
        if chain and all(step in current for step in chain):
            pruned = _pruned([current[step] for step in chain], granule, least_share)
            current.update(zip(chain, pruned, strict=True))
    return replace(program, body=list(current.values()))


def _chain(first: Step, readers: Readers) -> list[Step]:
    """A convolution, the steps that keep its channels apart, and the convolution that mixes them."""
    if not isinstance(first, Conv) or not _is_plain(first) or first.groups > 1:
        return []
    chain: list[Conv | Pool] = [first]
    while True:
        output = chain[-1].output
        step, *others = readers[output.buffer] or [None]
        is_private = (
            not others and output.buffer.storage is Storage.ARENA and output.size == output.buffer.size
        )
        if not is_private or not isinstance(step, Conv | Pool) or not _is_plain(step):
            return []
        if step.input.buffer is not output.buffer or step.input.size != output.size:
            return []
        chain.append(step)
        if isinstance(step, Conv) and step.groups == 1:  # perhaps after a RESHAPE that flattens
            return list(chain) if step.input.shape[3] % output.shape[3] == 0 else []
        if not step.input.shape[3] == step.output.shape[3] == output.shape[3]:
            return []
        if isinstance(step, Conv) and not step.is_depthwise:
            return []


def _is_plain(step: Conv | Pool) -> bool:
    if isinstance(step, Pool):
        return step.input.dtype in (INT8, INT16)
    return (
        step.input.dtype in (INT8, INT16)
        and isinstance(step.epilogue, Requantize)
        and all(view.constant is not None for view in step.reads[1:])
        and not step.weights_zero_point
    )


def _pruned(chain: list[Step], granule: int, least_share: float) -> list[Step]:
    *sources, last = chain
    first = sources[0]
    assert isinstance(first, Conv) and isinstance(last, Conv)
    channels = first.output.shape[3]
    # [filter, row, column, repeat of the channels, channel]
    mixing = _weights(last).reshape(*last.weights.shape[:3], -1, channels)
    is_dead, shares = ~mixing.any(axis=(0, 1, 2, 3)), np.zeros(channels, np.int64)
    is_zero = ~_weights(first).any(axis=(1, 2, 3))
    if is_zero.any():
        outputs = _outputs_for_zeros(sources).reshape(-1, channels)
        shares = outputs[0].astype(np.int64) - last.input_zero_point
        meets_padding = any(slide.is_padded for slide in last.window)
        is_dead |= is_zero & (outputs == outputs[0]).all(axis=0) & ((shares == 0) | (not meets_padding))
    live = max(int((~is_dead).sum()), 1)
    kept = np.sort(np.argsort(is_dead, kind="stable")[: live + -live % granule])
    if channels - len(kept) <= least_share * channels:
        return chain
    shares[kept] = 0
    narrowed: list[Step] = []
    source = first.input
    for step in sources:
        assert isinstance(step, Conv | Pool)
        output = View.new(step.output.buffer.name, step.output.dtype, (*step.output.shape[:3], len(kept)))
        step = replace(step, input=source.reshape(*step.input.shape[:3], source.shape[3]), output=output)
        narrowed.append(_with_filters(step, kept) if isinstance(step, Conv) else step)
        source = output
    weights = mixing[..., kept].reshape(*mixing.shape[:3], -1)
    bias = _bias(last) + mixing.sum(axis=(1, 2, 3), dtype=np.int64) @ shares
    source = source.reshape(*last.input.shape[:3], weights.shape[3])
    constants = View.of("weights", weights), View.of("bias", bias.astype(last.accumulator.numpy))
    return [*narrowed, replace(last, input=source, weights=constants[0], bias=constants[1])]


def _outputs_for_zeros(steps: list[Step]) -> Array:
    workspace = Workspace()
    for step in steps:
        step.evaluate(workspace)
    return workspace[steps[-1].writes[0]]


def _with_filters(step: Conv, kept: Array) -> Conv:
    assert isinstance(step.epilogue, Requantize)
    multiplier = step.epilogue.multiplier
    if multiplier.mantissa.size > 1:
        multiplier = replace(multiplier, mantissa=multiplier.mantissa[kept], shift=multiplier.shift[kept])
    return replace(
        step,
        weights=View.of("weights", _weights(step)[kept]),
        bias=View.of("bias", _bias(step)[kept]),
        epilogue=replace(step.epilogue, multiplier=multiplier),
    )


def _weights(step: Conv) -> Array:
    return np.asarray(step.weights.constant)


def _bias(step: Conv) -> Array:
    return (
        np.asarray(step.bias.constant)
        if step.bias
        else np.zeros(step.output.shape[3], step.accumulator.numpy)
    )
