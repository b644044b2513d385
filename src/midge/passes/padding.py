"""Folds a PAD of an image's rows and columns into the windows of the ops that read it."""

from dataclasses import replace

import numpy as np

from midge.steps import Block, Combine, Conv, Pad, Pool, Program, Step, Storage, Window
from midge.steps.base import readers_of


def fold_padding(program: Program) -> Program:
    readers, top_level = readers_of(program), set(program.body)
    changes: dict[Step, Block] = {}
    for pad in program.body:
        if isinstance(pad, Pad) and _pads_an_image(pad) and top_level.issuperset(readers[pad.output.buffer]):
            folded = {reader: _folded(pad, reader) for reader in readers[pad.output.buffer] if reader}
            if all(folded.values()):
                changes |= {pad: [], **folded}
    return program.replacing(changes)


def _pads_an_image(pad: Pad) -> bool:
    source, output = pad.input, pad.output
    if source.buffer.storage is Storage.STATE:  # it could change before it is read
        return False
    return (
        len(source.shape) == 4
        and source.size > 0
        and source.is_dense
        and source.shape[::3] == output.shape[::3]
    )


def _folded(pad: Pad, reader: Step) -> Block:
    """A window skips its padding, which is the same as reading a value that adds nothing."""
    if not isinstance(reader, Conv | Pool) or reader.input != pad.output:
        return []
    if isinstance(reader, Pool):
        adds_nothing = reader.combine is Combine.MAX and pad.value <= pad.input.dtype.min
    else:
        weights = reader.weights.constant
        is_finite = weights is not None and np.isfinite(reader.widened(weights)).all()
        adds_nothing = pad.value == reader.input_zero_point and bool(is_finite)
    if not adds_nothing or sum(view.buffer is pad.output.buffer for view in reader.reads) > 1:
        return []
    slides = (
        replace(slide, input=extent, padding=slide.padding + before)
        for slide, extent, before in zip(reader.window, pad.input.shape[1:3], pad.before[1:3], strict=True)
    )
    return [replace(reader, input=pad.input, window=Window(*slides))]
