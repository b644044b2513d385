from dataclasses import fields

import pytest

from midge.compiler import CompileOptions, Goal, Keep, compile_program
from midge.steps import walk
from midge.targets import device_target, host_target
from tests.support.builds import CASES
from tests.support.engines import prepared


def snapshot(program):
    steps = list(walk(program.body))
    return steps, [[id(getattr(step, each.name)) for each in fields(step)] for step in steps]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("target", [host_target(), device_target("cortex-m4")], ids=lambda each: each.name)
def test_compiling_leaves_the_callers_program_alone(name, target):
    program = prepared(CASES[name].model())
    before = snapshot(program)
    compiled = compile_program(program, target, CompileOptions(Keep.OUTPUTS, Goal.RAM))
    assert snapshot(program) == before
    assert any(step.may_reorder for step in walk(compiled.program.body)) == (name == "float")
