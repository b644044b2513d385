"""What a scalar expression means, worked out on whole NumPy arrays."""

from collections.abc import Callable

import numpy as np

from midge.dtypes import Array, dtype_of
from midge.ir import expr as e


def evaluate(formula: Callable[..., e.Expr], *arrays: Array) -> Array:
    """Apply a formula to each element of arrays that broadcast together."""
    inputs = [e.variable("x", dtype_of(array)) for array in arrays]
    known: dict[e.Expr, Array] = dict(zip(inputs, arrays, strict=True))
    result = formula(*inputs)
    order: dict[e.Expr, tuple[e.Expr, ...]] = dict.fromkeys(inputs, ())
    _add_in_order(result, order)
    last_users = {arg: node for node, args in order.items() for arg in args}
    with np.errstate(all="ignore"):
        for node, args in order.items():
            if node not in known:
                known[node] = np.asarray(_compute(node, *map(known.__getitem__, args)), node.dtype.numpy)
            for arg in args:  # fresh memory is slow, so each array makes way for the next
                if last_users[arg] is node:
                    known.pop(arg, None)
    return known[result]


def _add_in_order(node: e.Expr, order: dict[e.Expr, tuple[e.Expr, ...]]) -> None:
    """Each node comes after what it is computed from."""
    if node not in order:
        args = (node.expansion,) if isinstance(node, e.Apply) else node.args
        for arg in args:
            _add_in_order(arg, order)
        order[node] = args


def _compute(node: e.Expr, *args: Array) -> object:
    match node:
        case e.Const() | e.Setting():
            return node.value
        case e.Binary() | e.Compare():
            return _OPERATORS[node.op](*args)
        case e.Select():
            return np.where(*args)
        case e.Convert():
            return args[0].astype(node.dtype.numpy)
        case e.Bitcast():
            return args[0].view(node.dtype.numpy)
        case e.LeadingZeros():
            return sum(args[0] >> bit == 0 for bit in range(node.dtype.bits))
        case e.Apply():
            return args[0]
        case e.Load() if node.memory.data is not None:
            return node.memory.data[args[0]]
    raise TypeError(f"{type(node).__name__} has no place in a formula")


def _divide(a: Array, b: Array) -> Array:
    quotient: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
    return quotient


_OPERATORS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": lambda a, b: np.where(b < a, b, a),
    "max": lambda a, b: np.where(b > a, b, a),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
