"""Arithmetic, logic, activations and casts."""

import functools
import math
from dataclasses import replace

import numpy as np

from midge.dtypes import BOOL, FLOAT32, INT32
from midge.errors import UnsupportedError
from midge.formats.onnx.network import narrowed
from midge.formats.onnx.node import Handler, Node, kinds, numpy_type
from midge.formats.onnx.value import Value

_DIRECT = {
    **{kind: kind.upper() for kind in kinds("Add Ceil Cos Div Exp Floor Log Mul Round Sin Sqrt Sub Tanh")},
    "And": "LOGICAL_AND",
    "HardSwish": "HARD_SWISH",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Not": "LOGICAL_NOT",
    "Or": "LOGICAL_OR",
    "Sigmoid": "LOGISTIC",
    "Sum": "ADD",
    "Xor": "NOT_EQUAL",
}
_COMPARISONS = {
    "Equal": "EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
}
_MAX_PRELU_RANK = 4
_MAX_MULTIPLIED_POWER = 64


def direct(node: Node) -> Value:
    kind, (x, *others) = _DIRECT[node.kind], node.operands
    if node.schema.max_input == 1:
        return x.apply(kind)
    return functools.reduce(lambda a, b: a.apply(kind, b), others, x)


def compare(node: Node) -> Value:
    a, b = node[0], node[1]
    if node.kind == "Equal" and b.is_constant and b.dtype is FLOAT32 and np.isneginf(b.data).all():
        # This finds what a mask hides. TFLM's ADD has made that the lowest finite number.
        return a.apply("LESS_EQUAL", np.full(b.shape, FLOAT32.min), dtype=BOOL)
    return a.apply(_COMPARISONS[node.kind], b, dtype=BOOL)


def select(condition: Value, a: Value, b: Value) -> Value:
    if a.dtype is FLOAT32:
        return condition.apply("SELECT_V2", a, b, dtype=FLOAT32)
    chosen, x, y = (each.cast(INT32) for each in (condition, a, b))  # TFLM selects neither of these types
    return (chosen * x + (chosen.like(1) - chosen) * y).cast(a.dtype)


def relu(x: Value) -> Value:
    return x.apply("RELU") if x.dtype is FLOAT32 else x.apply("MAXIMUM", 0)


def absolute(x: Value) -> Value:
    return x.apply("ABS") if x.dtype is FLOAT32 else x.apply("MAXIMUM", x * -1)


def sign(x: Value) -> Value:
    return x.apply("GREATER", 0, dtype=BOOL).cast(x.dtype) - x.apply("LESS", 0, dtype=BOOL).cast(x.dtype)


def clip(node: Node) -> Value:
    x = node[0]
    for index, name, kind in ((1, "min", "MAXIMUM"), (2, "max", "MINIMUM")):
        if bound := node.optional(index) or (name in node.attributes and x.like(node.setting(name))):
            is_zero = kind == "MAXIMUM" and bound.is_constant and not bound.data.any()
            x = relu(x) if is_zero else x.apply(kind, bound)
    return x


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    """As a RELU6, which the ADD takes in."""
    return (x * float(np.float32(6 * alpha)) + 6 * beta).apply("RELU6") * (1 / 6)


def elu(x: Value, alpha: float) -> Value:
    return x.apply("ELU") if alpha == 1 else relu(x) + x.apply("MINIMUM", 0).apply("ELU") * alpha


def prelu(node: Node) -> Value:
    x, slope = node[0], node[1]
    if x.dtype is FLOAT32 and max(x.rank, x.tensor.rank) <= _MAX_PRELU_RANK:
        if slope.is_constant and slope.size == 1:
            return x.apply("LEAKY_RELU", alpha=float(slope.data.item()))
        return x.apply("PRELU", slope)
    return relu(x) + x.apply("MINIMUM", 0) * slope


def softplus(x: Value) -> Value:
    """In a form that cannot overflow."""
    return relu(x) + (x.apply("ABS").apply("NEG").apply("EXP") + 1).apply("LOG")


def erf(x: Value) -> Value:
    """Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7."""
    t = x.like(1) / (x.apply("ABS") * 0.3275911 + 1)
    series = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    return sign(x) * (x.like(1) - series * (x * x).apply("NEG").apply("EXP"))


def power(node: Node) -> Value:
    x, exponent = node[0], node[1]
    if exponent.is_constant and len(values := np.unique(exponent.data)) == 1 and node.shape == x.shape:
        n = float(values[0])
        if n.is_integer() and 1 <= n <= _MAX_MULTIPLIED_POWER:
            return _multiplied(x, int(n))
        if x.dtype is FLOAT32 and n.is_integer() and 1 <= -n <= _MAX_MULTIPLIED_POWER:
            return x.like(1) / _multiplied(x, int(-n))
        if x.dtype is FLOAT32 and abs(n) == 0.5:
            return x.apply("SQRT" if n > 0 else "RSQRT")
        if x.dtype is FLOAT32 and not n.is_integer():
            return (x.apply("LOG") * n).apply("EXP")
    if x.dtype is not FLOAT32:
        raise UnsupportedError("an integer base")
    return _any_power(x, exponent.cast(FLOAT32))


def _any_power(x: Value, y: Value) -> Value:
    """TFLM has no POW. A negative base is allowed for whole exponents, and gives its sign to odd ones."""
    half = y * 0.5
    is_whole, is_even = (each.apply("EQUAL", each.apply("FLOOR"), dtype=BOOL) for each in (y, half))
    size = (select(is_whole, x.apply("ABS"), x).apply("LOG") * y).apply("EXP")
    signed = select(is_even, size, size * select(x.apply("LESS", 0, dtype=BOOL), x.like(-1), x.like(1)))
    return select(y.apply("EQUAL", 0, dtype=BOOL), x.like(1), signed)


def _multiplied(x: Value, n: int) -> Value:
    if n == 1:
        return x
    half = _multiplied(x, n // 2)
    return half * half * x if n % 2 else half * half


def cast(node: Node) -> Value:
    x, element = node[0], node.output_types[0].elem_type
    dtype = numpy_type(element)
    if x.is_constant:
        return Value.constant(node.net, x.data.astype(dtype))
    if element == x.element:
        return x
    if dtype.name not in ("float16", "float32", "float64", "int32", "int64", "bool"):
        raise UnsupportedError(f"a result of type {'string' if dtype.kind == 'O' else dtype.name}")
    return replace(x, codes=None).cast(narrowed(dtype))


def dropout(node: Node) -> list[Value]:
    if node.setting("training_mode") and node.setting("ratio", 0.5):
        raise UnsupportedError("training mode")
    return [node[0], *(Value.constant(node.net, np.ones(node.shape, bool)) for _ in node.proto.output[1:])]


def is_infinite(node: Node) -> Value:
    found = [
        node[0].apply("EQUAL", end, dtype=BOOL)
        for name, end in (("detect_positive", math.inf), ("detect_negative", -math.inf))
        if node.setting(name)
    ]
    return functools.reduce(lambda a, b: a.apply("LOGICAL_OR", b), found)


OPS: dict[str, Handler] = {
    **dict.fromkeys(_DIRECT, direct),
    **dict.fromkeys(_COMPARISONS, compare),
    "Abs": lambda node: absolute(node[0]),
    "Cast": cast,
    "CastLike": cast,
    "Celu": lambda node: elu(node[0] * (1 / node.setting("alpha")), 1) * node.setting("alpha"),
    "Clip": clip,
    "Dropout": dropout,
    "Elu": lambda node: elu(node[0], node.setting("alpha")),
    "Erf": lambda node: erf(node[0]),
    "Gelu": lambda node: node[0].apply("GELU", approximate=node.setting("approximate") == "tanh"),
    "HardSigmoid": lambda node: hard_sigmoid(node[0], node.setting("alpha"), node.setting("beta")),
    "IsInf": is_infinite,
    "IsNaN": lambda node: node[0].apply("NOT_EQUAL", node[0], dtype=BOOL),
    "LeakyRelu": lambda node: node[0].apply("LEAKY_RELU", alpha=node.setting("alpha")),
    "Mean": lambda node: functools.reduce(Value.__add__, node.operands) * (1 / len(node.operands)),
    "Mish": lambda node: node[0] * softplus(node[0]).apply("TANH"),
    "Neg": lambda node: node[0].apply("NEG") if node[0].dtype is FLOAT32 else node[0] * -1,
    "PRelu": prelu,
    "Pow": power,
    "Reciprocal": lambda node: node[0].like(1) / node[0],
    "Relu": lambda node: relu(node[0]),
    "Selu": lambda node: elu(node[0], node.setting("alpha")) * node.setting("gamma"),
    "Sign": lambda node: sign(node[0]),
    "Softplus": lambda node: softplus(node[0]),
    "Tan": lambda node: node[0].apply("SIN") / node[0].apply("COS"),
    "Where": lambda node: select(node[0], node[1], node[2]),
}
