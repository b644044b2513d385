"""The mathematics of the ops with state. Each check gives a name, a result, the truth and the rounding."""

import numpy as np

from fuzz.reals import is_quantized, real, span, step_of

_ACTIVATIONS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_GATE_REACH = 8  # each layer of an integer gate gives Q3.12
_GATE_ERROR = 1e-3  # of a gate's activation, from that format and from the table


def _reals(op, values, *indices):
    tensors = (op.inputs[index] for index in indices)
    return [
        real(each, values[each] if each.data is None or each.is_variable else each.data) for each in tensors
    ]


def _error(tensor, wanted, steps=1.5):
    return steps * step_of(tensor) + 1e-4 * np.abs(wanted).max(initial=0)


def svdf(op, before, after):
    (x, features, times, state), (earlier,) = _reals(op, after, 0, 1, 2, 4), _reals(op, before, 4)
    state, earlier = (each.reshape(len(x), *times.shape) for each in (state, earlier))
    wanted = np.dstack([earlier[..., 1:], x @ features.T]).clip(*span(op.inputs[4]))
    yield "state", state, wanted, _error(op.inputs[4], wanted)

    (output,), bias = op.outputs, _bias(op, after, 3, op.inputs[4], op.inputs[2])
    sums = (state * times).reshape(len(x), output.size // len(x), -1).sum(2) + bias
    limits = _ACTIVATIONS.get(op.options.get("fused_activation_function"), (-np.inf, np.inf))
    yield (
        "output",
        real(output, after[output]).reshape(sums.shape),
        sums.clip(*limits).clip(*span(output)),
        _error(output, sums),
    )


def lstm(op, before, after):
    """Each step starts from the hidden state that the op gave, so that only the cell's errors build up."""
    (x,), (hidden, cell), (output,) = _reals(op, after, 0), _reals(op, before, 18, 19), op.outputs
    weights, recurrent = _reals(op, after, 1, 2, 3, 4), _reals(op, after, 5, 6, 7, 8)
    biases = [_bias(op, after, 12 + gate, op.inputs[0], op.inputs[1 + gate]) for gate in range(4)]
    results = real(output, after[output]).reshape(*x.shape[:2], -1)
    if not op.options.get("time_major"):
        x, results = x.swapaxes(0, 1), results.swapaxes(0, 1)
    hidden, cell = (each.reshape(results.shape[1:]) for each in (hidden, cell))
    reach, limit = _GATE_REACH if is_quantized(output) else np.inf, op.options.get("cell_clip", 0)
    drift = 0
    for current, result in zip(x, results, strict=True):
        sums = [
            (current @ w.T + bias).clip(-reach, reach) + (hidden @ r.T).clip(-reach, reach)
            for w, r, bias in zip(weights, recurrent, biases, strict=True)
        ]
        input_gate, forget_gate, _, output_gate = (0.5 + 0.5 * np.tanh(each / 2) for each in sums)
        drift = forget_gate * drift + _GATE_ERROR * (2 + abs(cell)) + 2 * step_of(op.inputs[19])
        cell = (forget_gate * cell + input_gate * np.tanh(sums[2])).clip(*span(op.inputs[19]))
        cell = cell.clip(-limit, limit) if limit > 0 else cell
        wanted, hidden = (output_gate * np.tanh(cell)).clip(*span(output)), result
        yield "output", result, wanted, _error(output, wanted) + drift + 2 * _GATE_ERROR


def _bias(op, values, index, source, weights):
    """One with no scale has that of the sums."""
    (bias,) = _reals(op, values, index)
    return (
        bias
        if is_quantized(op.inputs[index]) or not is_quantized(source)
        else bias * step_of(source) * step_of(weights).T
    )


CHECKS = {"SVDF": svdf, "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm}
