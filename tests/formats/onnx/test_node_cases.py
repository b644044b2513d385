"""ONNX's own cases pass for all that docs/onnx.md claims."""

import pytest

from tests.support import onnx_cases


@pytest.mark.parametrize("kind", sorted(set(onnx_cases.KINDS) - onnx_cases.WITHOUT_CASES))
def test_each_case_is_right_or_refused(kind):
    assert onnx_cases.outcomes(kind)
    for case, outcome in onnx_cases.outcomes(kind):
        if isinstance(outcome, bytes):
            onnx_cases.check(case, outcome)


def test_the_table_is_that_of_the_cases():
    assert onnx_cases.PAGE.read_text(encoding="utf-8") == onnx_cases.page(), "run tests.support.onnx_cases"
