"""Ops that call subgraphs, which are prepared afresh at each call, on the caller's own memory."""

from midge.dtypes import BOOL, DATA_TYPES
from midge.errors import ModelError
from midge.ops.common.definition import OpDef
from midge.ops.common.indices import note_absence
from midge.ops.common.node import Node
from midge.ops.common.scope import Binding, Variable
from midge.steps import Block, Switch, View, While, copy


def if_(node: Node) -> Block:
    condition = node.input(0, [BOOL], "condition")
    if condition.view.size != 1:
        raise ModelError(f"needs a single bool for its {condition}.")
    arguments = _arguments(node)[1:]
    (then, results), (otherwise, other_results) = (
        node.scope.context.inline(node.option(f"{branch}_subgraph_index", 0), arguments)
        for branch in ("then", "else")
    )
    if not len(node.op.outputs) == len(results) == len(other_results):
        raise ModelError(
            f"has {len(node.op.outputs)} outputs, but branches give {len(results)} and {len(other_results)}."
        )
    outputs = _outputs_like(node, results)
    then += _carry(outputs, results)
    otherwise += _carry(outputs, other_results)
    return [Switch(condition.view, {0: otherwise}, then)]


def while_(node: Node) -> Block:
    """The op's outputs carry the values around the loop, and both subgraphs read them where they are."""
    if len(node.op.inputs) != len(node.op.outputs):
        raise ModelError(f"has {len(node.op.inputs)} inputs but {len(node.op.outputs)} outputs.")
    first = _arguments(node)
    carried = _outputs_like(node, first)
    test, verdicts = node.scope.context.inline(node.option("cond_subgraph_index", 0), carried)
    body, results = node.scope.context.inline(node.option("body_subgraph_index", 0), carried)
    match verdicts:
        case [View(dtype=dtype, size=1) as condition] if dtype is BOOL:
            return [*_carry(carried, first), While(test, condition, body + _carry(carried, results))]
    raise ModelError("has a condition whose output is not a single bool.")


def composite(node: Node) -> Block:
    """A marked group of ops, such as a layer norm, which a runtime may replace with a kernel of its own."""
    note_absence(node, "Export the model without marking composites, or use midge export.")
    block, results = node.scope.context.inline(
        node.option("decomposition_subgraph_index", 0), _arguments(node)
    )
    if len(results) != len(node.op.outputs):
        raise ModelError(f"has {len(node.op.outputs)} outputs, but its decomposition gives {len(results)}.")
    return block + _carry(_outputs_like(node, results), results)


def _arguments(node: Node) -> list[Binding]:
    return [node.scope.lookup(node.input_tensor(index, "input")) for index in range(len(node.op.inputs))]


def _outputs_like(node: Node, values: list[Binding]) -> list[Binding]:
    for index, (tensor, value) in enumerate(zip(node.op.outputs, values, strict=True)):
        if isinstance(value, Variable):
            node.scope.bind(tensor, value)
        else:
            node.output(value.shape, DATA_TYPES, index=index)
    return [node.scope.lookup(tensor) for tensor in node.op.outputs]


def _carry(carried: list[Binding], values: list[Binding]) -> Block:
    """Assign all at once: a value that is itself carried is set aside before anything overwrites it."""
    if len(values) != len(carried):
        raise ModelError(f"carries {len(carried)} values, but its body gives {len(values)}.")
    overwritten = {view.buffer for view in carried if isinstance(view, View)}
    set_aside: Block = []
    assignments: Block = []
    for index, (target, value) in enumerate(zip(carried, values, strict=True)):
        if target is value:
            continue
        if isinstance(target, Variable) or isinstance(value, Variable):
            raise ModelError(f"changes which variable its value {index} is the handle of.")
        if (target.dtype, target.size) != (value.dtype, value.size):
            raise ModelError(
                f"changes the type or size of its value {index}. Convert again with fixed shapes."
            )
        if value.buffer is target.buffer:
            continue
        if value.buffer in overwritten:
            held = View.new("held", value.dtype, value.shape)
            set_aside.append(copy(held, value))
            value = held
        assignments.append(copy(target, value.reshape(*target.shape)))
    return set_aside + assignments


OPS = {
    "IF": OpDef(if_, ignores_scales=True, macs=lambda op: None),
    "WHILE": OpDef(while_, ignores_scales=True, macs=lambda op: None),
    "STABLEHLO_COMPOSITE": OpDef(composite, in_tflm=False),
}
