"""Op versions, beside those that today's converters gave."""

import numpy as np

import midge
from midge.formats.tflite import read_bytes, read_file
from midge.formats.tflite.versions import least_version
from tests.support import needs, oracles


def test_they_equal_those_of_the_tensorflow_converter():
    """It gives all ops of a kind the highest version that any of them needs."""
    compared = set()
    for name in ("attn_i8", "tcn_i8", "tcn_f32", "mnv3_i8", "bilstm_f32"):
        ops = [
            op for each in read_file(needs.corpus(f"converted/{name}.tflite")).subgraphs for op in each.ops
        ]
        for kind in {op.kind for op in ops} - {"GELU"}:  # which TFLM lacks
            alike = [op for op in ops if op.kind == kind]
            assert max(map(least_version, alike)) == max(op.version for op in alike), (name, kind)
            compared.add((kind, alike[0].version))
    assert len(compared) > 40


def test_a_graph_that_comes_with_none_gets_those_that_litert_needs():
    b = midge.GraphBuilder()
    content = midge.convert(b.build(b.op("BROADCAST_TO", [b.input((2,)), [3, 2]]))).content
    assert read_bytes(content).subgraphs[0].ops[0].version == 2
    assert oracles.litert(content, [[np.float32([1, 2])]], "AUTO")[0][0].tolist() == [[1, 2]] * 3
