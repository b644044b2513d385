"""RFFT2D over rows, as `tf.signal.stft` writes it, with TFLM's SignalRfft in its place."""

import numpy as np
from flatbuffers import flexbuffers

from midge.dtypes import FLOAT32
from midge.formats.tflite import schema
from midge.graph import Op, Tensor
from midge.rewrite.draft import Draft, writers
from midge.rewrite.patch import Patch

_SHORTEST = 4  # of SignalRfft's lengths


def use_rfft(draft: Draft) -> bool:
    """TFLM has no complex numbers, so each op that takes them apart reads pairs of floats instead."""
    has_changed = False
    for subgraph in draft.graph.subgraphs:
        written, pairs, patches = writers(subgraph), dict[Op, Tensor](), {}
        for op in subgraph.ops:
            if op.kind not in ("REAL", "IMAG", "COMPLEX_ABS"):
                continue
            source, p = written.get(op.input(0)), Patch(op, draft.arithmetic)
            while source and source.kind in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
                source = written.get(source.input(0))
            if source and source.kind == "RFFT2D" and (both := pairs.get(source) or _pairs(p, source)):
                pairs[source] = both
                if op.kind == "COMPLEX_ABS":
                    result = p.add("SQRT", p.add("SUM", p.add("SQUARE", both), [1]))
                else:
                    result = p.slice(both, 1, int(op.kind == "IMAG"), 1)
                patches[op] = p.finish(result)
        subgraph.ops = [new for op in subgraph.ops for new in patches.get(op, [op])]
        has_changed |= bool(patches)
    return has_changed


def _pairs(p: Patch, rfft: Op) -> Tensor | None:
    x, (height, length) = rfft.input(0), np.ravel(np.asarray(rfft.input(1).data)).tolist()
    if height != 1 or x.shape[-2] != 1 or length < _SHORTEST:
        return None
    frames = p.slice(p.reshape(x, x.size // x.shape[-1], x.shape[-1]), 1, 0, min(length, x.shape[-1]))
    spectra = p.tensor((frames.shape[0], length + 2), FLOAT32)
    options = flexbuffers.Dumps({"T": schema.TENSOR_TYPES.numbers["FLOAT32"], "fft_length": length})
    p.ops.append(Op("CUSTOM:SignalRfft", [frames], [spectra], custom_options=bytes(options)))
    return p.reshape(spectra, spectra.size // 2, 2)
