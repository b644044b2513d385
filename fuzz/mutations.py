"""Ways to damage a model: its bytes, its fields, or the C source that holds it."""

import contextlib
import struct

import numpy as np
from flatbuffers import flexbuffers

from midge import Quantization
from midge.dtypes import TENSOR_TYPES
from midge.formats.tflite import read_bytes, schema, write_bytes
from midge.ops import OPS
from tests.support.networks import pick

SMALL = [-2, -1, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 64, 127]
LARGE = [255, 256, 1000, 2**15, 2**16 + 1, 2**20, 2**24, 2**30, 2**31 - 1, -(2**31), -129, -(2**16)]
REALS = [0.0, -0.1, 1e-45, 1e-20, 1e-6, 0.003, 0.02, 0.5, 1.0, 300.0, 1e20, 3e38, np.inf, -np.inf, np.nan]
_C_TEXT = [*"{},;'\"\\\n#-x0\0é", "/*", "*/", "//", "0x", "999", "'\\x", "{0,0,0,0,84,70,76,51}", "\ufeff"]


def _number(rng):
    return pick(rng, SMALL if rng.random() < 0.75 else LARGE)


def damaged_bytes(rng, model):
    content = bytearray(model)
    for _ in range(pick(rng, [1, 1, 1, 2, 3, 8])):
        at, other = rng.integers(len(content) - 4, size=2)
        word = at - at % 4
        match rng.integers(12):
            case 0 | 1 | 2:
                content[at] ^= 1 << rng.integers(8)
            case 3 | 4:
                content[at] = rng.integers(256)
            case 5 | 6 | 7:
                struct.pack_into("<i", content, word, _number(rng))
            case 8 | 9:
                (value,) = struct.unpack_from("<I", content, word)
                struct.pack_into("<I", content, word, (value + pick(rng, [-8, -4, -1, 1, 4, 8])) % 2**32)
            case 10:
                piece = content[other : other + rng.integers(1, 32)]
                content[at : at + len(piece)] = piece
            case _:
                del content[max(at, 8) : max(at, 8) + pick(rng, [1, 4, len(content)])]
    return bytes(content)


def damaged_source(rng, model):
    spelling = pick(rng, ["0x{:02x}", "{}", "0{:o}"])
    text = "const unsigned char model[] = {\n" + ", ".join(map(spelling.format, model)) + "\n};\n"
    for _ in range(rng.integers(4)):
        at = rng.integers(min(len(text), pick(rng, [100, len(text)])))
        text = text[:at] + pick(rng, _C_TEXT) * pick(rng, [0, 1, 1, 500]) + text[at + pick(rng, [0, 1, 6]) :]
    content = text.encode(pick(rng, ["utf-8", "utf-8", "utf-16"]))
    return damaged_bytes(rng, content) if rng.random() < 0.3 else content


def damaged_fields(rng, model):
    """The file stays well formed. It ends at the damaged op, so that later ones do not refuse it."""
    while True:
        graph = read_bytes(model)
        subgraph = pick(rng, [each for each in graph.subgraphs if each.ops])
        op = pick(rng, subgraph.ops)
        if len(graph.subgraphs) == 1 and op.outputs and rng.random() < 0.9:
            _end_at(subgraph, op)
        if rng.random() < 0.6:  # so that a new shape is taken, and not merely refused
            for tensor in op.outputs:
                tensor.shape_signature = (-1,) * tensor.rank
        for _ in range(pick(rng, [1, 1, 2, 3])):
            tensor = pick(rng, [*filter(None, op.inputs), *op.outputs] or subgraph.tensors)
            pick(rng, _CHANGES)(rng, subgraph, op, tensor)
        with contextlib.suppress(TypeError, struct.error):  # a number that does not fit its field
            return write_bytes(graph)


def _end_at(subgraph, last):
    needed, kept = set(last.outputs), []
    for op in reversed(subgraph.ops[: subgraph.ops.index(last) + 1]):
        if needed & set(op.outputs) or not op.outputs:
            needed |= set(op.inputs)
            kept.insert(0, op)
    subgraph.ops, subgraph.outputs = kept, list(last.outputs)
    subgraph.inputs = [tensor for tensor in subgraph.inputs if tensor in needed]


def _reshape(tensor, shape):
    tensor.shape = tuple(shape)
    if tensor.data is not None and min(shape, default=0) >= 0 and np.prod(np.maximum(shape, 1.0)) < 2**16:
        tensor.data = np.resize(tensor.data, tensor.shape)


def _shape(rng, subgraph, op, tensor):
    shape, at = list(tensor.shape), rng.integers(tensor.rank + 1)
    shape[at : at + pick(rng, [0, 1, 1, 1])] = [_number(rng)] * pick(rng, [0, 1, 1, 1])
    _reshape(tensor, shape)


def _extent_everywhere(rng, subgraph, op, tensor):
    old, new = pick(rng, tensor.shape or [1]), abs(_number(rng)) % 2**31
    for each in {*filter(None, op.inputs), *op.outputs}:
        _reshape(each, [new if extent == old else extent for extent in each.shape])


def _type(rng, subgraph, op, tensor):
    old, new = tensor.dtype, pick(rng, list(TENSOR_TYPES.values()))
    for each in [tensor] if rng.random() < 0.4 else subgraph.tensors:
        if each.dtype is old:
            each.dtype = new
            with np.errstate(all="ignore"):
                each.data = None if each.data is None else each.data.astype(new.numpy)


def _quantization(rng, subgraph, op, tensor):
    old = tensor.quantization or Quantization(0.1)
    scales, zero_points, axis = list(old.scales), list(old.zero_points), old.axis
    match rng.integers(7):
        case 0 | 1:
            scales[rng.integers(len(scales))] = pick(rng, REALS)
        case 2:
            with np.errstate(over="ignore"):
                scales = np.float32(scales) * np.float32(2.0 ** rng.integers(-34, 34))
        case 3 | 4:
            zero_points[rng.integers(len(scales))] = _number(rng) << pick(rng, [0, 0, 0, 20])
        case 5:
            count, axis = pick(rng, [1, 2, 3, *tensor.shape]) % 100 or 1, int(rng.integers(-1, 5))
            scales, zero_points = np.resize(scales, count), np.resize(zero_points, count)
        case _:
            scales = None
    tensor.quantization = None if scales is None else Quantization(scales, zero_points, axis)


def _value(rng, subgraph, op, tensor):
    if constants := [each for each in op.inputs if each and each.data is not None and each.data.size]:
        tensor = pick(rng, constants)
        value = pick(rng, REALS) if tensor.dtype.is_float else _number(rng) << pick(rng, [0, 0, 0, 0, 32])
        tensor.data = tensor.data.copy()
        with np.errstate(all="ignore"):
            tensor.data.flat[rng.integers(tensor.data.size)] = np.array(value).astype(tensor.data.dtype)


def _option(rng, subgraph, op, tensor):
    if op.custom_options:
        with contextlib.suppress(Exception):  # they may be damaged already
            options = flexbuffers.Loads(op.custom_options)
            options[pick(rng, list(options))] = pick(rng, [_number(rng)] * 5 + [pick(rng, REALS), "x", None])
            op.custom_options = bytes(flexbuffers.Dumps(options))
    elif op.options:
        change_option(rng, op, _number)


def change_option(rng, op, number):
    name = pick(rng, list(op.options))
    if name in schema.ENUM_FIELDS:
        op.options[name] = pick(rng, list(schema.ENUM_FIELDS[name].numbers))
    elif isinstance(op.options[name], tuple):
        op.options[name] = [number(rng) for _ in range(rng.integers(4))]
    elif isinstance(op.options[name], float):
        op.options[name] = pick(rng, REALS)
    elif isinstance(op.options[name], bool):
        op.options[name] ^= True
    elif isinstance(op.options[name], int):
        op.options[name] = number(rng)


def _wiring(rng, subgraph, op, tensor):
    owner, field = pick(rng, [op, op, subgraph]), pick(rng, ["inputs", "outputs"])
    tensors = list(getattr(owner, field))
    at, other = rng.integers(len(tensors) + 1), pick(rng, [*subgraph.tensors, tensor, None])
    tensors[at : at + rng.integers(2)] = [other] * rng.integers(2) if other or owner is op else []
    setattr(owner, field, tensors if field == "inputs" else list(filter(None, tensors)))


def _storage(rng, subgraph, op, tensor):
    """Constants, inputs and variables become one another."""
    if rng.random() < 0.25:
        tensor.is_variable ^= True
    elif tensor.data is not None:
        tensor.data = None
        subgraph.inputs.append(tensor)
    elif tensor in subgraph.inputs and min(tensor.shape, default=0) >= 0 and 0 < tensor.size < 2**16:
        tensor.data = rng.integers(-1, 4, tensor.shape).astype(tensor.dtype.numpy)
        subgraph.inputs = [each for each in subgraph.inputs if each is not tensor]


def _kind(rng, subgraph, op, tensor):
    op.kind = pick(rng, sorted(OPS))
    table = schema.options_table(op.kind)
    fields = schema.options_fields(table) if table else ()
    op.options = {name: value for name, value in op.options.items() if name in fields}


def _order(rng, subgraph, op, tensor):
    if rng.random() < 0.7:
        subgraph.ops = [each for each in subgraph.ops if each is not op]
    if rng.random() < 0.7:
        subgraph.ops.insert(rng.integers(len(subgraph.ops) + 1), op)


_CHANGES = [
    *[_shape, _extent_everywhere, _quantization, _value, _option] * 4,
    *[_type, _wiring, _storage] * 2,
    *[_kind, _order],
]
