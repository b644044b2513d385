"""A judge for a model that TFLM refuses in part: TFLM for each op that it runs, and LiteRT for the rest."""

from dataclasses import replace

from midge.dtypes import INT8, INT32
from midge.formats.tflite import write_bytes
from midge.graph import Graph, Subgraph
from tests.support import oracles
from tests.support.engines import prepared


def alone(op, change=lambda tensor: tensor):
    """A graph of one op, with copies of its tensors that have been through `change`."""
    originals = dict.fromkeys([*filter(None, op.inputs), *op.outputs])
    copies = {
        tensor: change(replace(tensor, index=index, shape_signature=None))
        for index, tensor in enumerate(originals)
    }
    op = replace(op, inputs=list(map(copies.get, op.inputs)), outputs=list(map(copies.get, op.outputs)))
    return Graph([Subgraph("", list(copies.values()), [op], fed(op), list(op.outputs))])


def fed(op):
    return [each for each in dict.fromkeys(op.inputs) if each and each.data is None and not each.is_variable]


def judge(model, runs):
    main = prepared(model).main  # for its shapes, which the file may leave open
    return [_run(main, dict(zip(main.inputs, inputs, strict=True))) for inputs in runs]


def _run(main, values):
    for op in main.ops:
        # Sizes become constants, and narrow weights int8: the same op, in a form that TFLM takes.
        sizes = {each: replace(each, data=values[each]) for each in fed(op) if each.dtype is INT32}
        settled = replace(op, inputs=[sizes.get(each, each) for each in op.inputs])
        part = write_bytes(
            alone(settled, lambda each: replace(each, dtype=INT8) if each.dtype.is_packed else each)
        )
        oracle = oracles.tflm if all(each.build for each in prepared(part).findings) else oracles.litert
        (results,) = oracle(part, [[values[each] for each in fed(settled)]])
        values |= {each: result.reshape(each.shape) for each, result in zip(op.outputs, results, strict=True)}
    return [values[each] for each in main.outputs]
