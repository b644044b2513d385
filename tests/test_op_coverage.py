"""midge has all that the TFLM wheel has, and docs/ops.md says what the test cases bear out."""

import pytest

from midge import GraphBuilder
from midge.formats.tflite import schema
from midge.ops import OPS
from tests.support import op_table, oracles

# The types that the wheel takes for an op's data, found by trying each.
ACCEPTED = {
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    "float32": """CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE
        CUSTOM:TFLite_Detection_PostProcess""",
    "float32 int8": """ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP
        GATHER GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN
        RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF""",
    "float32 int8 int16": """ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS
        FULLY_CONNECTED LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT
        SELECT_V2 SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM""",
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int16 int32": """ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE
        SUB UNPACK""",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 uint8": "QUANTIZE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION CUSTOM:TFLM_DECODE",
    "float32 int8 int16 int32 uint32 bool": "CAST",
    "float32 int8 int16 int32 int64 uint8 bool": "REVERSE_V2",
    "float32 int8 int16 int32 int64 uint8 uint32 bool float16": "BROADCAST_TO RESHAPE SHAPE SQUEEZE",
    "float32 int16": "CUSTOM:SignalOverlapAdd",
    "float32 int16 int32": "CUSTOM:SignalIrfft CUSTOM:SignalRfft",
    "int8": "CUSTOM:CIRCULAR_BUFFER",
    "int8 int16 uint8": "DEQUANTIZE",
    "int16": """CUSTOM:SignalDelay CUSTOM:SignalEnergy CUSTOM:SignalFftAutoScale CUSTOM:SignalFramer
        CUSTOM:SignalStacker CUSTOM:SignalWindow""",
    "int32 int64": "BROADCAST_ARGS",
    "uint32": """CUSTOM:SignalFilterBank CUSTOM:SignalFilterBankLog CUSTOM:SignalPCAN
        CUSTOM:SignalFilterBankSpectralSubtraction""",
    "uint64": "CUSTOM:SignalFilterBankSquareRoot",
    "": "ASSIGN_VARIABLE CALL_ONCE IF READ_VARIABLE VAR_HANDLE WHILE",
}
TYPES = {kind: set(types.split()) for types, kinds in ACCEPTED.items() for kind in kinds.split()}


@pytest.fixture(scope="module")
def tested():
    return op_table.tested_types()


def is_registered(kind, capfd):
    """TFLM looks ops up in order, and names the first that it lacks. So no op is ever prepared."""
    b = GraphBuilder()
    for each in (kind, "LSH_PROJECTION"):
        b.add_op(each, [b.input((1,))], [y := b.tensor((1,))])
    with pytest.raises(RuntimeError):
        oracles.tflm_interpreter(b.build(y))
    return "op code LSH_PROJECTION" in capfd.readouterr().err and kind != "LSH_PROJECTION"


def test_midge_has_each_of_the_wheels_117_ops(capfd):
    kinds = {*schema.OPERATORS.numbers, *OPS} - {"CUSTOM"}
    registered = {kind for kind in kinds if is_registered(kind, capfd)}
    assert registered == set(TYPES) == {kind for kind, each in OPS.items() if each.in_tflm}
    assert len(registered) == 117


@pytest.mark.parametrize("kind", TYPES)
def test_each_type_that_the_wheel_takes_has_a_case(kind, tested):
    assert {source or result.split()[0] for source, result in tested[kind]} >= TYPES[kind]


def test_the_table_of_ops_is_that_of_the_cases(tested):
    assert set(tested) >= set(OPS) - {"DENSIFY"}  # the builder writes no sparse tensor
    assert op_table.PAGE.read_text(encoding="utf-8") == op_table.page(tested), "run tests.support.op_table"
