"""SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND, as the dilated convolution that they stand for."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from midge.dtypes import Array
from midge.graph import Op, Tensor
from midge.rewrite.draft import Draft, writers
from midge.rewrite.patch import Patch

_RENAMING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def dilate(draft: Draft) -> bool:
    """One finding is enough for all, since a wrong shape is found only where it first shows."""
    if not any(op and op.kind in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND") for op, _ in draft.ever_found):
        return False
    has_changed = False
    for subgraph in draft.graph.subgraphs:
        uses = Counter([*(tensor for op in subgraph.ops for tensor in op.inputs), *subgraph.outputs])
        written, patches = {t: op for t, op in writers(subgraph).items() if uses[t] == 1}, {}
        for last in subgraph.ops:
            conv = last.kind == "BATCH_TO_SPACE_ND" and _source(last.input(0), written)
            first = conv and conv.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and _source(conv.input(0), written)
            if conv and first and first.kind == "SPACE_TO_BATCH_ND":
                patch = Patch(last, draft.arithmetic)
                if result := _dilated(patch, first, conv, last):
                    patches[last] = patch.finish(result)
        subgraph.ops = [new for op in subgraph.ops for new in patches.get(op, [op])]
        has_changed |= bool(patches)
    return has_changed


def _source(tensor: Tensor, written: Mapping[Tensor, Op]) -> Op | None:
    while (op := written.get(tensor)) and op.kind in _RENAMING:
        tensor = op.input(0)
    return op


def _dilated(p: Patch, first: Op, conv: Op, last: Op) -> Tensor | None:
    x, blocks, paddings, crops = first.input(0), first.input(1).data, first.input(2).data, last.input(2).data
    batches, image, options = first.outputs[0], conv.input(0), conv.options
    if blocks is None or paddings is None or crops is None or x.rank not in (3, 4):
        return None
    # A sequence becomes an image of one row or of one column.
    flat_axes = () if x.rank == 4 else (1 if image.shape[1] == 1 else 2,)

    def as_image(shape: tuple[int, ...]) -> tuple[int, ...]:
        return np.expand_dims(np.broadcast_to(0, shape), flat_axes).shape

    if not (
        blocks.size == x.rank - 2
        and np.array_equal(blocks, np.asarray(last.input(1).data))
        and (options.get("padding"), options.get("stride_h"), options.get("stride_w")) == ("VALID", 1, 1)
        and (as_image(batches.shape), as_image(last.input(0).shape)) == (image.shape, conv.outputs[0].shape)
        and (x.quantization, last.outputs[0].quantization)
        == (image.quantization, conv.outputs[0].quantization)
    ):
        return None
    spatial = [axis for axis in (1, 2) if axis not in flat_axes]
    margins, rates = np.zeros((4, 2), np.int32), np.ones(4, int)
    margins[spatial], rates[spatial] = paddings.reshape(-1, 2) - crops.reshape(-1, 2), blocks.ravel()
    rates[1:3] *= [options.get(f"dilation_{axis}_factor", 1) for axis in "hw"]
    spans = (np.array(conv.input(1).shape) - 1)[1:3] * rates[1:3]
    is_same = np.array_equal(margins[1:3], np.stack([spans // 2, spans - spans // 2], axis=1))
    x = p.reshape(x, *as_image(x.shape))
    changes: dict[str, Any] = {"dilation_h_factor": int(rates[1]), "dilation_w_factor": int(rates[2])}
    changes["padding"] = "SAME" if is_same else "VALID"
    return p.add(
        conv.kind,
        x if is_same else _with_margins(p, x, margins),
        *conv.inputs[1:],
        quantization=conv.outputs[0].quantization,
        **options | changes,
    )


def _with_margins(p: Patch, x: Tensor, margins: Array) -> Tensor:
    """A negative margin cuts."""
    if (margins > 0).any():
        x = p.add("PAD", x, margins.clip(min=0))
    for axis, (before, after) in enumerate((-margins).clip(min=0).tolist()):
        x = p.slice(x, axis, before, x.shape[axis] - before - after)
    return x
