"""Prepares a program for code that depends on its architecture alone, so that a blob can hold its values."""

from collections.abc import Collection
from dataclasses import replace

from midge.dtypes import BOOL, INT8, INT32, UINT8, DType
from midge.fixedpoint.formulas import Lookup, ScaledSum
from midge.fixedpoint.rounding import multiply_q31, rounding_divide_by_pot
from midge.ir import Expr, clamp, evaluate, maximum, setting, table
from midge.steps import Block, Conv, Formula, Map, Program, Step, View, identity


def make_updatable(program: Program, general: Collection[str]) -> Program:
    """The layers of the `general` ops will take any scales."""

    def changed(block: Block) -> Block:
        steps = (step.with_blocks(list(map(changed, step.blocks))) for step in block)
        return [replace(_in_one_form(step, str(step.origin) in general), is_updatable=True) for step in steps]

    return replace(program, reset=changed(program.reset), body=changed(program.body))


def _in_one_form(step: Step, is_general: bool) -> Step:
    """An op may pick its formula by its scales. A table of the results looks the same for all."""
    match step:
        case Conv():
            # The size of a palette depends on the weights.
            step = replace(step, has_palette=False, takes_any_scales=is_general)
            return replace(step, weights=_own_copy(step.weights), bias=step.bias and _own_copy(step.bias))
        case Map(inputs=[x]) if _is_byte(x.dtype) and _is_byte(step.output.dtype):
            if step.formula is not identity:
                return replace(step, formula=Lookup(evaluate(step.formula, Lookup.inputs(x.dtype))))
        case Map(formula=ScaledSum() as formula) if step.output.dtype is INT8:
            return replace(step, formula=_by_tables(formula))
    return step


def _own_copy(view: View) -> View:
    """Earlier passes copy a constant only if they change its values, and a copy has other strides."""
    return view if view.constant is None else View.of(view.buffer.name, view.constant)


def _is_byte(dtype: DType) -> bool:
    return dtype.size == 1 and dtype is not BOOL


def _by_tables(scaled_sum: ScaledSum) -> Formula:
    """int8 ADD or SUB, with a table of each input's share of the sum."""
    output, values = scaled_sum.output, Lookup.inputs(INT8)
    grid = evaluate(scaled_sum.total, values[:, None], values[None, :])
    a_terms, b_terms = table("a_terms", grid[:, 0]), table("b_terms", grid[0] - grid[0, 0])
    mantissa, shift = output.multiplier.mantissa.item(), output.multiplier.shift.item()

    def formula(a: Expr, b: Expr) -> Expr:
        total = a_terms[a.to(UINT8).to(INT32)] + b_terms[b.to(UINT8).to(INT32)]
        if output.multiplier.rounds_once or shift >= 0:
            return output(total)
        # The bounds change nothing, but tell a vector kernel that its rounding instructions will do.
        high = multiply_q31(total, maximum(setting("multiplier", mantissa, INT32), 0))
        scaled = rounding_divide_by_pot(high, clamp(setting("shift", -shift, INT32), 1, 31))
        return output.clamp(scaled + setting("output_zero_point", output.zero_point, INT32))

    return formula
