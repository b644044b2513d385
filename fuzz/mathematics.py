"""What each op of a model should give, by the real numbers that its inputs stand for.

An op is judged alone, on the inputs that it really had, so rounding does not build up. The judge is its twin
in float32, which another runtime then runs.
"""

from dataclasses import dataclass, replace

import numpy as np

from fuzz import recurrences
from fuzz.comparison import Fault
from fuzz.reals import is_quantized, real, span, step_of
from midge.dtypes import FLOAT32
from midge.formats.tflite import write_bytes
from midge.graph import Op
from tests.support.op_by_op import alone, fed

_ACTIVATIONS = {
    "NONE": lambda x: x,
    "RELU": lambda x: x.clip(0),
    "RELU6": lambda x: x.clip(0, 6),
    "RELU_N1_TO_1": lambda x: x.clip(-1, 1),
    "TANH": np.tanh,
    "SIGN_BIT": lambda x: np.signbit(x).astype(float),
}
_BIASES = {
    "CONV_2D": (0, 2),
    "DEPTHWISE_CONV_2D": (0, 2),
    "FULLY_CONNECTED": (0, 2),
    "TRANSPOSE_CONV": (2, 3),
}
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_NOT_OF_A_TWIN = ("fused_activation_function", "quantized_bias_type")
_WITHOUT_TWINS = (
    "BROADCAST_ARGS",
    "CUSTOM:",
    "IF",
    "WHILE",
    "CALL_ONCE",
    "VAR_HANDLE",
    "READ_VARIABLE",
    "ASSIGN_VARIABLE",
)

# Rounding is this many steps of the output: half for the result, and up to one where TFLM rounds twice.
_STEPS = 1.5
_FLOAT_ERROR = 3e-5  # of the largest value, for the twin's own rounding and for 15-bit multipliers


def _approximation(op, wanted):
    """The further steps by which an op that TFLM approximates may be off, as docs/exactness.md gives them."""
    output = op.outputs[0]
    match op.kind, op.inputs[0].dtype.name:
        case "LOGISTIC" | "TANH", "int16":
            return 16
        case "SOFTMAX", "int16":
            return 16 + 2 * output.shape[-1]
        case "LOG_SOFTMAX", "int8":
            return 7 * (wanted < -15.5)
        case "SQUARED_DIFFERENCE", "int16":  # it rounds both inputs to twice the coarser scale
            step = 2 * max(np.max(step_of(each)) for each in op.inputs[:2])
            return (2 * np.sqrt(np.max(np.abs(span(output)))) + 2 * step) * 2 * step / step_of(output)
        case "RESIZE_BILINEAR", "int8":  # the stride has 10 bits of fraction, and an edge is 255 steps high
            return 255 * sum(output.shape[1:3]) / 2**11
    return 0


@dataclass
class Question:
    """One op in one run. Without a twin, its result should be its input."""

    op: Op
    twin: bytes | None
    inputs: list
    results: list
    activation: str

    def check(self, answers):
        for tensor, result, answer in zip(self.op.outputs, self.results, answers, strict=True):
            if answer.size != result.size:
                raise Fault(f"{self.op.kind} gives {result.size} values, not {answer.size}")
            with np.errstate(all="ignore"):
                self._check(tensor, result, answer.reshape(result.shape))

    def _is_decided(self):
        """Rounding may tip a comparison of near values, and C leaves a cast past a type's range undefined."""
        op, given = self.op, dict(zip(fed(self.op), self.inputs, strict=True))
        x = [given[each] if each in given else real(each, each.data) for each in op.inputs[:2] if each]
        if op.kind in _COMPARISONS and all(map(is_quantized, op.inputs[:2])):
            return abs(x[0] - x[1]) > _STEPS * max(np.max(step_of(each)) for each in op.inputs[:2])
        if op.kind == "CAST" and op.inputs[0].dtype.is_float and op.outputs[0].dtype.name != "bool":
            return (op.outputs[0].dtype.min <= x[0]) & (x[0] <= op.outputs[0].dtype.max)
        if op.kind.startswith("ARG_") and np.isnan(x[0]).any():  # NaN has no place in an order
            return np.zeros(op.outputs[0].shape, bool)
        return None

    def _check(self, tensor, result, answer):
        if answer.dtype.kind != "f":
            actual, wanted, error = result.astype(object), answer.astype(object), 0
            if self.activation != "NONE":
                wanted = _ACTIVATIONS[self.activation](answer.astype(float))
            judged = True if (decided := self._is_decided()) is None else np.reshape(decided, answer.shape)
        else:
            judged = np.isfinite(answer)
            actual, wanted = real(tensor, result), _ACTIVATIONS[self.activation](answer.astype(float))
            error = _FLOAT_ERROR * np.abs(answer[judged].astype(float)).max(initial=0)
            if is_quantized(tensor):
                error += (_STEPS + _approximation(self.op, wanted)) * step_of(tensor)
                wanted = wanted.clip(*span(tensor))
        require_close(f"{self.op.kind} to {tensor.dtype}", actual, wanted, error, judged)


def require_close(what, actual, wanted, error, judged=True):
    for at in np.flatnonzero(judged & ~np.asarray(abs(actual - wanted) <= error, bool))[:1]:
        within = np.broadcast_to(error, np.shape(actual)).flat[at]
        raise Fault(
            f"{what} gives {np.ravel(actual)[at]:.6g}, not {np.ravel(wanted)[at]:.6g} to within {within:.3g}"
        )


def questions(main, before, after):
    """`before` and `after` have each tensor's values around one run. An op with state is judged at once."""
    for op in main.ops:
        if op.kind.startswith(_WITHOUT_TWINS) or not all(tensor.size for tensor in op.outputs):
            continue
        if not _has_meaning(op):
            continue
        if op.kind in recurrences.CHECKS:
            for what, actual, wanted, error in recurrences.CHECKS[op.kind](op, before, after):
                require_close(f"{op.kind}'s {what}", actual, wanted, error)
        else:
            yield _question(op, after)


def _has_meaning(op):
    """Integers with no scale stand for themselves, which cannot be said of some operands alone."""
    narrow = [each for each in (*op.inputs, *op.outputs) if each and 1 < each.dtype.bits <= 16]
    return op.kind == "CAST" or len({is_quantized(each) for each in narrow}) < 2


def _question(op, values):
    activation, results = op.options.get("fused_activation_function", "NONE"), [values[t] for t in op.outputs]
    if op.kind in ("QUANTIZE", "DEQUANTIZE"):
        return Question(op, None, [real(op.inputs[0], values[op.inputs[0]])], results, activation)
    is_real = op.kind != "CAST" and any(is_quantized(t) and t.dtype.bits <= 16 for t in op.inputs)
    operands = {
        tensor: replace(scaled, is_variable=False, data=None) if tensor and tensor.is_variable else scaled
        for tensor, scaled in zip(op.inputs, _with_bias_scales(op) if is_real else op.inputs, strict=True)
    }
    options = {name: value for name, value in op.options.items() if name not in _NOT_OF_A_TWIN}
    plain = replace(op, inputs=[operands[each] for each in op.inputs], options=options, version=1)
    twin = alone(plain, _in_floats if is_real else lambda tensor: replace(tensor, quantization=None))
    inputs = [
        _as_floats(copy, values[tensor]) if is_real else values[tensor]
        for tensor, copy in operands.items()
        if copy in fed(plain)
    ]
    return Question(plain, write_bytes(twin), inputs, results, activation)


def _with_bias_scales(op):
    """A bias with no scale has that of the sums."""
    inputs = list(op.inputs)
    source, index = _BIASES.get(op.kind, (0, len(inputs)))
    if index < len(inputs) and inputs[index] and not inputs[index].quantization:
        scales = np.multiply(inputs[source].quantization.scales[0], inputs[1].quantization.scales)
        inputs[index] = replace(inputs[index], quantization=type(inputs[1].quantization)(scales))
    return inputs


def _in_floats(tensor):
    if not is_quantized(tensor):
        return tensor
    data = None if tensor.data is None else _as_floats(tensor, tensor.data)
    return replace(tensor, dtype=FLOAT32, quantization=None, data=data)


def _as_floats(tensor, values):
    with np.errstate(over="ignore"):
        return np.asarray(real(tensor, values), np.float32) if is_quantized(tensor) else values
