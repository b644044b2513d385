"""Stores the same model in another of the ways that the schema allows. midge's writer knows only one."""

import flatbuffers
import numpy as np
import pytest

from tests.support.networks import pick

_TAIL_ALIGNMENT = 16


def schema():
    return pytest.importorskip(
        "ai_edge_litert.schema_py_generated", reason="the LiteRT wheel is not installed"
    )


def stored(content, change):
    """`change` gets the model as objects. It may return buffers or ops whose data is to go behind it."""
    model = schema().ModelT.InitFromPackedBuf(content)
    moved = [(each, _take_data(each)) for each in change(model) or []]
    tail, start = b"", -(-len(_packed(model)) // _TAIL_ALIGNMENT) * _TAIL_ALIGNMENT
    for holder, data in moved:
        _point_at(holder, start + len(tail), len(data))
        tail += data + bytes(-len(data) % _TAIL_ALIGNMENT)
    return _packed(model).ljust(start, b"\0") + tail


def _packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _take_data(holder):
    field = "data" if hasattr(holder, "data") else "customOptions"
    data = bytes(getattr(holder, field))
    setattr(holder, field, None)
    _point_at(holder, 1, 1)  # so that the fields take their room
    return data


def _point_at(holder, offset, size):
    if hasattr(holder, "data"):
        holder.offset, holder.size = offset, size
    else:
        holder.largeCustomOptionsOffset, holder.largeCustomOptionsSize = offset, size


def restored(rng, content):
    """The name of a way, and the file."""
    way = pick(rng, _WAYS)
    return way.__name__.strip("_").replace("_", " "), stored(content, lambda model: way(rng, model))


def _tensors(model):
    return [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors or []]


def _ops(model):
    return [op for subgraph in model.subgraphs for op in subgraph.operators or []]


def _some(rng, items):
    return [each for each in items if rng.random() < 0.6]


def _has(vector):
    return vector is not None and len(vector) > 0


def _data_behind_the_flatbuffer(rng, model):
    return _some(rng, [each for each in model.buffers if _has(each.data)])


def _options_behind_the_flatbuffer(rng, model):
    return _some(rng, [op for op in _ops(model) if _has(op.customOptions)])


def _a_buffer_for_each_tensor(rng, model):
    for tensor in (each for each in _tensors(model) if not each.buffer):
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema().BufferT(data=pick(rng, [None, []])))


def _shared_buffers(rng, model):
    first = {}
    for tensor in (each for each in _tensors(model) if each.buffer):
        tensor.buffer = first.setdefault(bytes(model.buffers[tensor.buffer].data), tensor.buffer)


def _data_for_tensors_that_are_written(rng, model):
    """As a tool leaves it that saves a model with its last values."""
    for tensor in _some(rng, [each for each in _tensors(model) if not each.buffer])[:1]:
        size = 8 * int(np.prod(tensor.shape if _has(tensor.shape) else 1))
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema().BufferT(data=rng.integers(0, 2, size, np.uint8)))


def _sparse_constants(rng, model):
    """With the last axis compressed."""
    s = schema()
    for tensor in _some(
        rng, [t for t in _tensors(model) if t.buffer and t.type in (s.TensorType.FLOAT32, s.TensorType.INT8)]
    ):
        buffer, shape = model.buffers[tensor.buffer], list(tensor.shape if _has(tensor.shape) else [])
        if shape and _has(buffer.data):
            rows = np.frombuffer(bytes(buffer.data), np.int8 if tensor.type else np.float32).reshape(
                -1, shape[-1]
            )
            last = s.DimensionMetadataT(s.DimensionType.SPARSE_CSR)
            last.arraySegmentsType = last.arrayIndicesType = s.SparseIndexVector.Int32Vector
            last.arraySegments = s.Int32VectorT([0, *np.count_nonzero(rows, 1).cumsum().tolist()])
            last.arrayIndices = s.Int32VectorT(rows.nonzero()[1].tolist())
            levels = [*(s.DimensionMetadataT(denseSize=extent) for extent in shape[:-1]), last]
            tensor.sparsity = s.SparsityParametersT(list(range(len(shape))), None, levels)
            buffer.data = rows[rows != 0].view(np.uint8)


def _fewer_zero_points(rng, model):
    """One for all channels, or none for 0."""
    for each in _some(
        rng, [t.quantization for t in _tensors(model) if t.quantization and _has(t.quantization.scale)]
    ):
        if len(set(each.zeroPoint)) == 1:
            each.zeroPoint = each.zeroPoint[: pick(rng, [0, 1]) if each.zeroPoint[0] == 0 else 1]


def _ranges_and_scales_on_floats(rng, model):
    for tensor in _some(rng, [each for each in _tensors(model) if each.type == schema().TensorType.FLOAT32]):
        scale = pick(rng, [None, [0.0], [0.1]])
        tensor.quantization = schema().QuantizationParametersT([-1.0], [1.0], scale, scale and [0])


def _one_opcode_field(rng, model):
    for code in model.operatorCodes:
        if code.builtinCode < 127:
            setattr(code, pick(rng, ["builtinCode", "deprecatedBuiltinCode"]), 0)
        code.version = int(rng.integers(1, 9))


def _absent_fields(rng, model):
    for op in _some(rng, _ops(model)):
        if op.builtinOptions and repr(vars(op.builtinOptions)) == repr(vars(type(op.builtinOptions)())):
            op.builtinOptions, op.builtinOptionsType = None, 0
    for tensor in _some(rng, _tensors(model)):
        tensor.name, tensor.shape = None, tensor.shape if _has(tensor.shape) else None


def _optional_inputs(rng, model):
    """Listed as absent, or not listed."""
    for op in _some(rng, _ops(model)):
        inputs = [] if op.inputs is None else list(op.inputs)
        op.inputs = inputs[:-1] if inputs[-1:] == [-1] else [*inputs, -1]


def _unused_parts(rng, model):
    s, types = schema(), [number for name, number in vars(schema().TensorType).items() if name.isupper()]
    model.operatorCodes.append(s.OperatorCodeT(deprecatedBuiltinCode=15, builtinCode=15))
    subgraph = model.subgraphs[0]
    subgraph.tensors.append(s.TensorT(shape=[pick(rng, [0, 3])], type=pick(rng, types)))
    if rng.random() < 0.3:
        pick(rng, subgraph.operators).intermediates = [len(subgraph.tensors) - 1]


def _an_offline_plan(rng, model):
    """It may be stale, as after a tool has changed the model."""
    tensors, end, offsets = _tensors(model), 0, []
    for tensor in tensors:
        is_planned = not tensor.buffer and rng.random() < 0.7
        offsets.append(end if is_planned else -1)
        size = 8 * int(np.prod(tensor.shape if _has(tensor.shape) else 1))
        end += -(-size // 16) * 16 * is_planned * (rng.random() < 0.85)
    add_offline_plan(model, offsets[: len(offsets) - (rng.random() < 0.1)])


def add_offline_plan(model, offsets):
    model.metadata = [schema().MetadataT("OfflineMemoryAllocation", len(model.buffers))]
    model.buffers.append(schema().BufferT(data=np.int32([1, 0, len(offsets), *offsets]).view(np.uint8)))


_WAYS = [
    _data_behind_the_flatbuffer,
    _options_behind_the_flatbuffer,
    _a_buffer_for_each_tensor,
    _shared_buffers,
    _data_for_tensors_that_are_written,
    _sparse_constants,
    _fewer_zero_points,
    _ranges_and_scales_on_floats,
    _one_opcode_field,
    _absent_fields,
    _optional_inputs,
    _unused_parts,
    _an_offline_plan,
]
