"""Repairs of ops that pass their inputs' integers on as they are."""

from midge.dtypes import INT8, INT16
from midge.graph import Op
from midge.lower.scales import passed_on
from midge.rewrite.patch import Patch, Results

_MOST_INPUTS = 10  # of TFLM's CONCATENATION


def in_tens(p: Patch, op: Op) -> Results:
    parts, axis = list(filter(None, op.inputs)), op.options.get("axis", 0)
    if op.kind != "CONCATENATION" or len(parts) <= _MOST_INPUTS:
        return None
    scale = op.outputs[0].quantization
    while len(parts) > 1:
        tens = [parts[start : start + _MOST_INPUTS] for start in range(0, len(parts), _MOST_INPUTS)]
        parts = [p.add(op.kind, *ten, quantization=scale, axis=axis) if ten[1:] else ten[0] for ten in tens]
    return parts


def one_scale(p: Patch, op: Op) -> Results:
    """Several inputs are brought to the output's scale. One keeps its own until after the op."""
    sources, (output, *_) = passed_on(op), op.outputs
    scales = {tensor.quantization for tensor in (*sources, *op.outputs)}
    if not sources or output.dtype not in (INT8, INT16) or len(scales) == 1 or None in scales:
        return None
    p.is_exact = False
    if len(sources) > 1:
        unlike = [x for x in sources if x.quantization != output.quantization]
        new = {x: p.convert("QUANTIZE", x, x.dtype, output.quantization) for x in unlike}
        return p.redo([x and new.get(x, x) for x in op.inputs])
    results = p.redo(op.inputs, [p.tensor(y.shape, y.dtype, sources[0].quantization) for y in op.outputs])
    return [
        p.convert("QUANTIZE", x, y.dtype, y.quantization) for x, y in zip(results, op.outputs, strict=True)
    ]
