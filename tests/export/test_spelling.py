import numpy as np
import pytest

from midge.dtypes import INT8, INT16, INT32, UINT8, UINT16
from midge.emit.c.spelling import initialiser


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, UINT16, INT32], ids=str)
@pytest.mark.parametrize("count", [0, 1, 70_000])
def test_weights_are_spelled_as_python_spells_them(dtype, count):
    rng = np.random.default_rng(count)
    values = rng.integers(dtype.min + 1, dtype.max, count) >> rng.integers(0, dtype.bits, count)
    values = np.append(values, [0, 10, 100, dtype.max, max(dtype.min, -dtype.max)]).astype(dtype.numpy)
    lines = initialiser(values, dtype).splitlines()
    assert " ".join(map(str.strip, lines)) == str(values.tolist())[1:-1] + ","
    assert all(len(line) <= 104 and line.startswith("    ") and line[4] != " " for line in lines)


def test_the_lowest_int32_has_no_literal():
    assert initialiser(np.array([INT32.min, 1], np.int32), INT32) == "    INT32_MIN, 1,"
