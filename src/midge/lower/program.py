"""Prepares each op of a graph, and puts their steps together into a program."""

from collections.abc import Mapping, Sequence

from midge import limits
from midge.dtypes import COMPLEX64, NUMERIC_TYPES, Shape
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint.scales import Arithmetic, FactorError
from midge.graph import Graph, Op, Subgraph, Tensor
from midge.lower.folding import Folder
from midge.lower.ruin import blame_scales
from midge.lower.scales import note_parameters
from midge.lower.storage import storage_findings
from midge.lower.survey import Unsupported, count_ops
from midge.ops import OPS
from midge.ops.common.node import Node, Prepare
from midge.ops.common.scope import Binding, Context, Scope, Variable
from midge.ops.control.splices import splices
from midge.ops.control.variables import state_findings
from midge.steps import Block, Conv, Finding, Operands, Origin, Program, Storage, View, copy, walk
from midge.steps.soundness import check_step

_PREPARES = {kind: each.prepare for kind, each in OPS.items() if each.prepare}
_RESIZED = Finding(None, "refuses", "has other input shapes in its file.", "Convert again with these shapes.")


def prepare(
    graph: Graph,
    arithmetic: Arithmetic = Arithmetic.TFLM,
    custom: Mapping[str, Prepare] | None = None,
    main: int = 0,
) -> Program:
    try:
        return _Preparation(graph, arithmetic, _PREPARES | dict(custom or {})).program(main)
    except ModelError as error:
        raise type(error)(f"{graph.source}: {error}{_open_input_hint(graph, main)}") from None


def _open_input_hint(graph: Graph, main: int) -> str:
    """A batch of 1 is always sound, but few models can take an image of one pixel."""
    for tensor in [] if graph.is_resized else graph.subgraphs[main].inputs:
        if tensor.shape_signature and -1 in tensor.shape_signature[1:]:
            return (
                f"\n  Input {graph.public_name(tensor)!r} has the open shape {list(tensor.shape_signature)}, "
                f"taken as {list(tensor.shape)}. Give another with `input_shapes` or --input-shape."
            )
    return ""


def infer_shape(op: Op) -> None:
    """Give an op's only output the shape that follows from its inputs."""
    if op.kind not in OPS:
        raise UnsupportedError(f"midge cannot work out the output shape of {op.kind}. Give `shape`.")
    scope = _Preparation(Graph([]), Arithmetic.TFLM, _PREPARES).new_scope()
    scope.context.infers_shapes = True
    for tensor in {
        tensor for tensor in op.inputs if tensor and tensor.data is None and not tensor.is_variable
    }:
        scope.write(tensor)
    try:
        _PREPARES[op.kind](_UnshapedNode(op, scope))
    except ModelError as error:
        raise type(error)(f"{op.kind} {error}") from None


class _UnshapedNode(Node):
    @property
    def declared_shape(self) -> Shape:
        raise ModelError("has an output shape that does not follow from its inputs. Give `shape`.")


class _OpError(ModelError):
    """Already names its op, so an op that calls the subgraph passes it on as it is."""


class _Preparation:
    def __init__(self, graph: Graph, arithmetic: Arithmetic, ops: Mapping[str, Prepare]) -> None:
        self._graph, self._ops = graph, ops
        self._layers: dict[Origin, Operands] = {}
        self._context = Context(arithmetic, self._inline, infers_shapes=graph.is_resized)
        self._folder = Folder(graph)
        self._origins: list[Origin] = []
        self._callers: list[int] = []
        self._unsupported = Unsupported(graph, ops)

    def new_scope(self) -> Scope:
        return Scope(self._context)

    def program(self, number: int) -> Program:
        main, scope = self._graph.subgraphs[number], self.new_scope()
        count = count_ops(self._graph, number)
        limits.OPS.check(count, f"the model has {count:,} ops, with a subgraph counted at each call")
        self._context.main = number
        self._context.findings += self._unsupported.scan(number)
        if self._graph.is_resized:
            self._context.findings.append(_RESIZED)
        for tensor in dict.fromkeys(main.inputs):
            scope.write(tensor)
        try:
            body = self._prepare_ops(number, scope)
            body += self._interface(main, scope)
        except ModelError as error:
            if not self._unsupported:  # otherwise it may be a consequence of what was skipped
                raise ModelError(str(error)) from None
        if self._unsupported:
            raise UnsupportedError(str(self._unsupported))
        reset = self._context.reset()
        work = sum(step.work for step in walk(reset + body))
        limits.WORK.check(work, f"an inference works out {work:,} terms")
        tensors = {tensor: view for tensor, view in scope.bindings.items() if isinstance(view, View)}
        findings = self._context.findings + state_findings(self._context, self._graph)
        return Program(
            self._graph,
            main,
            reset,
            body,
            tensors,
            list(dict.fromkeys(self._origins)),
            self._layers,
            list(dict.fromkeys([*storage_findings(self._graph, number, findings), *findings])),
            self._context.named_state(),
            {name: v.blank_byte for name, v in self._context.variables.items() if v.view and v.view.size},
            tuple(each.value for each in Arithmetic if each in self._context.other_arithmetics),
        )

    def _interface(self, main: Subgraph, scope: Scope) -> Block:
        """Check the inputs and outputs, and return steps that bring every output into the arena."""
        for tensor in main.inputs + main.outputs:
            if tensor.dtype not in NUMERIC_TYPES:
                remedy = "Give the model inputs and outputs of a plain type, such as float32 or int8."
                if tensor.dtype is COMPLEX64:
                    remedy = "Take it apart inside the model, with REAL and IMAG or with COMPLEX_ABS."
                raise ModelError(f"the input or output {tensor} is {tensor.dtype}. {remedy}")
        copies: Block = []
        for tensor in main.outputs:
            try:
                view = scope.read(tensor)
            except ModelError as error:
                raise ModelError(f"the model's output {error}") from None
            if view.buffer.storage is not Storage.ARENA:
                del scope.bindings[tensor]
                copies.append(copy(scope.write(tensor), view))
        return [step for step in copies if step.reads[0].size]

    def _inline(self, index: int, arguments: Sequence[Binding]) -> tuple[Block, list[Binding]]:
        if not 0 <= index < len(self._graph.subgraphs):
            raise ModelError(f"calls subgraph {index}, but there are {len(self._graph.subgraphs)}.")
        if index in self._callers:
            raise ModelError(f"calls subgraph {index} within itself. Convert again without recursion.")
        limits.NESTING.check(len(self._callers), f"calls subgraph {index} at depth {len(self._callers)}")
        subgraph, scope = self._graph.subgraphs[index], self.new_scope()
        if len(subgraph.inputs) != len(arguments):
            raise ModelError(
                f"passes {len(arguments)} values to subgraph {index}, which takes {len(subgraph.inputs)}."
            )
        for tensor, argument in zip(subgraph.inputs, arguments, strict=True):
            if isinstance(argument, Variable):
                scope.bind(tensor, argument)
                continue
            self._context.settle(tensor, argument.shape, self._origins[-1])
            if (argument.dtype, argument.size) == (tensor.dtype.storage, tensor.size):
                scope.write(tensor, argument)
            else:
                raise ModelError(
                    f"passes {argument.dtype}{list(argument.shape)} for {tensor} of subgraph {index}."
                )
        block = self._prepare_ops(index, scope)
        return block, [scope.lookup(tensor) for tensor in subgraph.outputs]

    def _prepare_ops(self, subgraph: int, scope: Scope) -> Block:
        self._callers.append(subgraph)
        block = []
        spliced = splices(self._graph.subgraphs[subgraph])
        for index, op in enumerate(self._graph.subgraphs[subgraph].ops):
            prepare = spliced.get(op) or self._ops.get(op.kind)
            block += self._prepare_op(op, prepare, Origin(subgraph, index, op.kind), scope)
        self._callers.pop()
        return block

    def _prepare_op(self, op: Op, prepare: Prepare | None, origin: Origin, scope: Scope) -> Block:
        self._origins.append(origin)
        block = []
        try:
            limits.OPS.check(len(self._origins), f"is op {len(self._origins):,} of the run")
            if prepare:
                node, known = Node(op, scope, origin), len(self._context.findings)
                block = _adopt(prepare(node), origin)
                if all(finding.build for finding in self._context.findings[known:]):
                    note_parameters(node)
                self._count_constants(block)
        except UnsupportedError as error:
            self._unsupported.add(origin, str(error))
        except _OpError:
            raise
        except FactorError as error:
            blame = blame_scales(self._graph.subgraphs[origin.subgraph], op)
            raise _OpError(f"{origin} {error} {blame}") from None
        except ModelError as error:
            raise _OpError(f"{origin} {error}") from None
        # After an unsupported op, go on as if it had run, to find all the others.
        for tensor in op.outputs:
            if tensor not in scope.bindings and prepare and not self._unsupported:
                raise _OpError(f"{origin} has an output too many, {tensor}. The file is damaged.")
            if tensor not in scope.bindings:
                scope.write(tensor)
        if len(self._callers) == 1:
            self._layers[origin] = Operands(op, _views(op.inputs, scope), _views(op.outputs, scope))
        outputs = [view for view in _views(op.outputs, scope) if view]
        return self._folder.fold(block, outputs)

    def _count_constants(self, block: Block) -> None:
        for step in walk(block):
            for buffer in (view.buffer for view in step.reads if view.buffer.storage is Storage.CONSTANT):
                packs_its_own = isinstance(step, Conv)
                self._context.count_constant((buffer, packs_its_own and step), buffer.nbytes)


def _views(tensors: Sequence[Tensor | None], scope: Scope) -> list[View | None]:
    bindings = (scope.bindings.get(tensor) if tensor else None for tensor in tensors)
    return [binding if isinstance(binding, View) else None for binding in bindings]


def _adopt(block: Block, origin: Origin) -> Block:
    """Check the steps that an op made, mark them as its own, and drop those with nothing to write."""
    block[:] = [step for step in block if not step.writes or any(view.size for view in step.writes)]
    for step in block:
        if step.origin is None:
            check_step(step)
            step.origin = origin
            for nested in step.blocks:
                _adopt(nested, origin)
    return block
