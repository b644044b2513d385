"""CIRCULAR_BUFFER, which keeps the latest inputs for a streaming convolution."""

from midge.dtypes import INT8, INT32
from midge.errors import ModelError
from midge.ir import Builder, Pointer, select, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.flex_options import FlexOptions
from midge.ops.common.node import Node
from midge.ops.common.scope import first_value
from midge.steps import Block, Fail, Routine, Switch

_SLOTS_OF_ONE_CYCLE = (5, 13, 25)  # TFLM's guess for a file without the option. Any other gets two cycles.


def circular_buffer(node: Node) -> Block:
    """For a stride in time, it lets only one inference in `cycles_max` go on, and ends the others."""
    x, shape, tensor = node.input(0, [INT8], rank=4), node.declared_shape, node.output_tensor
    if x.shape[:2] != (1, 1) or not tensor.size or (*shape[:1], 1, *shape[2:]) != x.shape:
        raise ModelError(f"cannot keep its {x} in shape {list(shape)}.")
    cycles = FlexOptions(node, *["cycles_max"] * bool(node.op.custom_options)).integer(
        "cycles_max", INT32.min, default=0
    )
    if cycles <= 0:
        cycles = 1 if shape[1] in _SLOTS_OF_ONE_CYCLE else 2
    if not tensor.is_variable:
        node.tflm("wrong", "keeps its past in an output that is not a variable.", "Mark the output as one.")
    history = node.scope.context.state(tensor, tensor.name, INT8, shape, first_value(tensor))
    node.output(shape, [INT8], alias=history)
    waited = node.state("cycles", INT32, ())

    def body(b: Builder, input: Pointer, history: Pointer, waited: Pointer) -> None:
        depth, kept = setting("depth", x.view.size), setting("kept", (shape[1] - 1) * x.view.size)
        with b.loop("i", kept) as i:
            b.store(history + i, history[i + depth])
        with b.loop("i", depth) as i:
            b.store(history + kept + i, input[i])
        count = b.let("count", waited[0] + 1)
        b.store(waited, select(count < setting("cycles", cycles, INT32), count, 0))

    steps: Block = [
        Routine("circular_buffer", body, {"input": x.view}, {}, {"history": history, "waited": waited})
    ]
    waiting = Fail(f"took the input, but lets only one inference in {cycles} go on. Give the next input.")
    return steps + [Switch(waited, {0: []}, [waiting])] * (cycles > 1)


OPS = {"CUSTOM:CIRCULAR_BUFFER": OpDef(circular_buffer, max_inputs=1)}
