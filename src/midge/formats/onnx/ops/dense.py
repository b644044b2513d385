"""Matrix products: Gemm, MatMul and Einsum."""

import math
import string
from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32
from midge.errors import UnsupportedError
from midge.formats.onnx.layout import Layout, outermost_first, permuted
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.reduce import reduced
from midge.formats.onnx.value import Value

_MAX_FOLDED_TERMS = 2**26


def dense(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Along the last axis of `x`, with weights of [units, depth]."""
    units, net = weights.shape[0], x.net
    if weights.shape != (units, x.shape[-1]):
        raise ValueError(f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    bias = (bias or x.like(np.zeros(units))).reshape(units)
    if x.is_constant and weights.is_constant and bias.is_constant and x.size * units <= _MAX_FOLDED_TERMS:
        net.spend(x.size * units)
        return x.like(x.data @ weights.data.T + bias.data)
    x, weights = _in_stored_order(x, weights)
    order = [*(axis for axis in x.order if axis != x.rank - 1), x.rank - 1]
    inputs, shape = [x.laid(order), weights.laid(), bias.laid()], (*permuted(x.shape, order[:-1]), units)
    return Value.of(net, net.emit("FULLY_CONNECTED", inputs, shape, keep_num_dims=x.rank != 2), order)


def _in_stored_order(x: Value, weights: Value) -> tuple[Value, Value]:
    """A flattened image is stored with its channels last. Reordering the weights saves a TRANSPOSE."""
    axes = x.layout.by_axis()
    if not axes or len(axes[-1]) < 2 or not weights.is_constant:
        return x, weights
    runs, stored = axes[-1], outermost_first(axes[-1])
    factored = weights.reshape(weights.shape[0], *(run.size for run in runs))
    weights = factored.transpose([0, *(1 + runs.index(run) for run in stored)]).reshape(*weights.shape)
    return replace(
        x, layout=Layout.of(x.shape, [run for axis in (*axes[:-1], stored) for run in axis])
    ), weights


def matmul(a: Value, b: Value) -> Value:
    """Of two stacks of matrices."""
    if a.dtype is not FLOAT32:
        raise UnsupportedError("integers")
    rank = max(a.rank, b.rank)
    if b.is_constant and b.size == math.prod(b.shape[-2:]):
        return dense(a, b.reshape(*b.shape[-2:]).swap(0, 1)).with_rank(rank)
    if a.is_constant and a.size == math.prod(a.shape[-2:]):
        return dense(b.swap(-1, -2), a.reshape(*a.shape[-2:])).swap(-1, -2).with_rank(rank)
    a, b = a.with_rank(rank), b.with_rank(rank)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    is_adjoint = not b.layout.is_dense  # TFLM computes with the adjoint, and else transposes for itself
    inputs = [a.laid(), (b.swap(-1, -2) if is_adjoint else b).laid()]
    return Value.of(a.net, a.net.emit("BATCH_MATMUL", inputs, shape, adj_y=is_adjoint))


def _product(node: Node, a: Value, b: Value) -> Value:
    """Either may be a vector."""
    return matmul(a.with_rank(2), b.reshape(b.size, 1) if b.rank == 1 else b).reshape(*node.shape)


def gemm(node: Node) -> Value:
    a, b = (
        x.swap(-1, -2) if node.setting(flag) and x.rank > 1 else x
        for x, flag in ((node[0], "transA"), (node[1], "transB"))
    )
    product = _product(node, a, b) * float(node.setting("alpha"))
    c, beta = node.optional(2), float(node.setting("beta"))
    if c is None or beta == 0:
        return product
    return product.apply("ADD", c.data * beta if c.is_constant and beta != 1 else c * beta)


def einsum(node: Node) -> Value:
    terms, result = _subscripts(node)
    x, letters = node[0], terms[0]
    for index in range(1, len(terms)):
        later = result + "".join(terms[index + 1 :])
        a, left = _summed(x, letters, terms[index] + later)
        b, right = _summed(node[index], terms[index], left + later)
        batch = [letter for letter in left if letter in right and letter in later]
        depth = [letter for letter in left if letter in right and letter not in later]
        rows, columns = (
            [each for each in left if each not in right],
            [each for each in right if each not in left],
        )
        extents = dict(zip(left + right, a.shape + b.shape, strict=True))
        if a.shape != tuple(extents[letter] for letter in left):
            raise UnsupportedError("broadcasting")
        product = matmul(_grouped(a, left, batch, rows, depth), _grouped(b, right, batch, depth, columns))
        letters = "".join(batch + rows + columns)
        x = product.reshape(*(extents[letter] for letter in letters))
    x, letters = _summed(x, letters, result)
    return x.transpose([letters.index(letter) for letter in result])


def _subscripts(node: Node) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits for the axes of an ellipsis."""
    given, arrow, result = node.setting("equation").replace(" ", "").partition("->")
    terms = [
        term.replace("...", string.digits[: max(value.rank + 3 - len(term), 0)][::-1])
        for term, value in zip(given.split(","), node.operands, strict=True)
    ]
    if any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError("a diagonal")
    if not arrow:
        result = "..." + "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
    return terms, result.replace(
        "...", "".join(sorted(set(filter(str.isdigit, "".join(terms))), reverse=True))
    )


def _summed(x: Value, letters: str, needed: str) -> tuple[Value, str]:
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    kept = "".join(letter for letter in letters if letter in needed)
    return reduced("SUM", x, axes).reshape(*(x.shape[letters.index(letter)] for letter in kept)), kept


def _grouped(x: Value, letters: str, *groups: list[str]) -> Value:
    axes = [[letters.index(letter) for letter in group] for group in groups]
    merged = [math.prod(permuted(x.shape, group)) for group in axes]
    return x.transpose([axis for group in axes for axis in group]).reshape(*merged)


OPS: dict[str, Handler] = {
    "Einsum": einsum,
    "Gemm": gemm,
    "MatMul": lambda node: _product(node, node[0], node[1]),
}
