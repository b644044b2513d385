"""Resource variables, and CALL_ONCE, which gives them their first values."""

import numpy as np

from midge.dtypes import BOOL, NUMERIC_TYPES, RESOURCE, Array
from midge.errors import ModelError
from midge.graph import Graph
from midge.ops.common.definition import OpDef
from midge.ops.common.node import Node, Value
from midge.ops.common.scope import Assignment, Context, Variable
from midge.steps import Block, Computation, Finding, Storage, Switch, View, copy, fill

HAS_RUN = " has run"  # ends the name of the state in which a CALL_ONCE notes that


def call_once(node: Node) -> Block:
    """As the converter places it, it can run at each reset instead. State that the user sets then stays."""
    context, number = node.scope.context, node.option("init_subgraph_index", 0)
    if node.op.inputs or node.op.outputs:
        raise ModelError("has inputs or outputs. The file is damaged.")
    assert node.origin
    comes_first = node.origin.subgraph == context.main and not context.touches_state
    block, _ = context.inline(number, [])
    is_repeated = context.initializers.setdefault(number, node.origin) != node.origin
    if comes_first and not is_repeated and all(isinstance(step, Computation) for step in block):
        context.initial += block
        return []
    done = node.state(f"{node.origin}{HAS_RUN}", BOOL, ())
    return [Switch(done, {0: [*block, fill(done, 1)]}, [])]


def var_handle(node: Node) -> Block:
    container, name = node.option("container", ""), node.option("shared_name", "")
    name = f"{container}/{name}" if container else name
    if node.output_tensor.dtype is not RESOURCE:
        raise ModelError(f"gives {node.output_tensor.dtype}, not a handle.")
    node.scope.bind(node.output_tensor, node.scope.context.variables.setdefault(name, Variable(name)))
    return []


def read_variable(node: Node) -> Block:
    variable = _variable(node)
    variable.reader = variable.reader or node.origin
    output = node.output(node.declared_shape, NUMERIC_TYPES)
    return [copy(output.view, _contents(variable, output))]


def assign_variable(node: Node) -> Block:
    variable, value = _variable(node), node.input(1, NUMERIC_TYPES, "value")
    contents, constant = _contents(variable, value), value.view.constant
    byte = None if constant is None else _only_byte(constant)
    zero_point = value.quantization.zero_points[0] if value.tensor.quantization else 0
    assert node.origin
    variable.assignments.append(Assignment(node.origin, zero_point & 0xFF, byte))
    if constant is not None and byte is not None and not (byte and value.dtype.is_float):
        return [fill(contents, constant.flat[0].item())]  # so that flash holds no table of zeros
    return [copy(contents, value.view)]


def state_findings(context: Context, graph: Graph) -> list[Finding]:
    """What shows only once every op is prepared."""
    findings = []
    if context.main:
        cause = f"starts in subgraph {context.main} for this signature, but TFLM only ever invokes subgraph 0"
        findings.append(Finding(None, "refuses", cause, "Convert this signature into a file of its own."))
    for variable in context.variables.values():
        if variable.reader and not variable.assignments and len(graph.signatures) < 2:
            cause = f"reads variable {variable.name!r}, which no op assigns and so TFLM never allocates"
            findings.append(Finding(variable.reader, "aborts", cause, "Give the variable an initial value."))
        for each in variable.assignments:
            if each.origin.subgraph in context.initializers and each.only_byte != variable.blank_byte:
                cause = "gives variables first values that TFLM's Reset() replaces with their zero points"
                remedy = "Make a new MicroInterpreter instead of calling Reset()."
                findings.append(Finding(context.initializers[each.origin.subgraph], "wrong", cause, remedy))
    return findings


def _only_byte(values: Array) -> int | None:
    distinct = np.unique(np.ravel(values).view(np.uint8))
    return int(distinct[0]) if distinct.size == 1 else None


def _variable(node: Node) -> Variable:
    tensor = node.input_tensor(0, "handle")
    variable = node.scope.lookup(tensor)
    if not isinstance(variable, Variable):
        raise ModelError(f"needs a handle from VAR_HANDLE, which {tensor} is not.")
    return variable


def _contents(variable: Variable, value: Value) -> View:
    view = variable.view = variable.view or View.new(variable.name, value.dtype, value.shape, Storage.STATE)
    if (view.dtype, view.size) != (value.view.dtype, value.view.size):
        raise ModelError(f"has a {view.dtype}{list(view.shape)} variable, which does not fit its {value}.")
    return view.reshape(*value.shape)


OPS = {
    "CALL_ONCE": OpDef(call_once),
    "VAR_HANDLE": OpDef(var_handle),
    "READ_VARIABLE": OpDef(read_variable, ignores_scales=True),
    "ASSIGN_VARIABLE": OpDef(assign_variable, max_inputs=2, ignores_scales=True),
}
