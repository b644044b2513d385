"""Writes the functions that call each step's kernel on its place in the arena."""

import itertools
from collections.abc import Iterator, Mapping

from midge.compiler.blob import Blob
from midge.compiler.layout import Layout
from midge.compiler.slices import Pauses
from midge.dtypes import INDEX, UINT8
from midge.ir import Builder, Expr, Function, Memory, Pointer
from midge.ir.statements import Body, Call, CallOut, OpBlock, Pause, Repeat, Return, Verbatim
from midge.kernels import Choice, Kernel
from midge.steps import Block, Buffer, Fail, Origin, Step, Storage, Switch, View, While, walk
from midge.steps.foreign import Host, Vendor

_WORK_BETWEEN_POLLS = 2**26  # so that a small model has none


def _steps_to_poll_at(block: Block) -> Iterator[Step]:
    work = 0
    for step in walk(block):
        work += step.work
        if work > _WORK_BETWEEN_POLLS:
            work = 0
            yield step


class Calls:
    def __init__(
        self, choices: Mapping[Step, Choice], layout: Layout, blob: Blob | None, pauses: Pauses | None
    ) -> None:
        self._choices, self._layout, self._blob, self._pauses = choices, layout, blob, pauses
        self._main = layout.program.main_index
        inputs = {view.buffer for view in layout.program.inputs}
        self._regions = {
            region.name: Memory(region.name, UINT8, writable=region.buffer not in inputs)
            for region in layout.regions
        }
        self._constants: dict[Buffer, Memory] = {}
        self._polled = set(_steps_to_poll_at(layout.program.body))
        self.failures: dict[int, str] = {}
        self.hosts: dict[int, Host] = {}  # by the status of their failure

    def function(self, name: str, block: Block) -> Function:
        parameters = [*self._regions.values(), *([self._blob.memory] if self._blob else [])]
        return Function(name, parameters, self._block(block, within=None))

    def _block(self, block: Block, within: Origin | None) -> Body:
        body: Body = []
        for origin, group in itertools.groupby(block, lambda step: step.origin):
            b, steps = Builder(), [step for step in group if step not in self._layout.saved_copies]
            for step in steps:
                self._step(b, step)
            if origin is None or origin == within or not steps:
                body += b.body
            else:
                is_main = origin.subgraph == self._main
                polls = not self._polled.isdisjoint(steps)
                label = f"op{origin.index}" if is_main else f"sub{origin.subgraph}_op{origin.index}"
                body.append(OpBlock(label, str(origin), b.body, origin.index if is_main else None, polls))
        return body

    def _step(self, b: Builder, step: Step) -> None:
        if self._pauses and step in self._pauses.before:
            b.add(Pause())
        match step:
            case While():
                test, body = (self._block(block, step.origin) for block in step.blocks)
                b.add(Repeat([Pause(), *test] if self._pauses else test, self._scalar(step.condition), body))
            case Switch():
                self._switch(b, step, list(step.cases))
            case Fail():
                b.add(Return(self._status(step)))
            case Host():
                inputs, outputs = (
                    {f"{role}{index}": view for index, view in enumerate(views)}
                    for role, views in (("input", step.inputs), ("output", step.outputs))
                )
                b.add(CallOut(step.name, *self._named(step, inputs, outputs), self._status(step)))
            case Vendor():
                otherwise = self._block(step.replaces, step.origin) if step.guard else []
                parameters, arguments = self._named(step, step.inputs, step.outputs)
                b.add(
                    Verbatim(
                        step.code, step.headers, parameters, arguments, step.guard, otherwise, step.is_cpp
                    )
                )
            case _:
                kernel = self._choices[step].kernel
                arguments = [self._argument(step, kernel, memory) for memory in kernel.function.parameters]
                b.add(Call(kernel.function, arguments))

    def _argument(self, step: Step, kernel: Kernel, memory: Memory) -> Pointer:
        view = kernel.views.get(memory)
        if self._blob and memory in kernel.in_blob:
            return self._blob.view(step, view) if view else self._blob.table(step, memory)
        return self._pointer(view) if view else Pointer.at(memory)

    def _status(self, step: Fail | Host) -> int:
        status = len(self.failures) + 1
        self.failures[status] = step.message
        if isinstance(step, Host):
            self.hosts[status] = step
        return status

    def _named(
        self, step: Step, inputs: Mapping[str, View], outputs: Mapping[str, View]
    ) -> tuple[list[Memory], list[Pointer]]:
        views = {**inputs, **outputs}
        parameters = [Memory(name, view.dtype, writable=name in outputs) for name, view in views.items()]
        return parameters, [
            self._blob.view(step, view) if self._blob and view.constant is not None else self._pointer(view)
            for view in views.values()
        ]

    def _switch(self, b: Builder, step: Switch, values: list[int]) -> None:
        if not values:
            b.body += self._block(step.default, step.origin)
            return
        with b.when(self._scalar(step.selector).equals(values[0])):
            b.body += self._block(step.cases[values[0]], step.origin)
        with b.otherwise():
            self._switch(b, step, values[1:])

    def _scalar(self, view: View) -> Expr:
        return self._pointer(view).load(1, view.dtype)

    def _pointer(self, view: View) -> Pointer:
        buffer = view.buffer
        if buffer.storage is Storage.CONSTANT:
            if buffer not in self._constants:
                self._constants[buffer] = Memory(buffer.name, buffer.dtype, data=buffer.data)
            return Pointer.at(self._constants[buffer], view.offset)
        offset, region = (
            self._layout.offsets[buffer] + view.offset * buffer.dtype.size,
            self._layout.region_of(view),
        )
        pointer = Pointer.at(self._regions[region.name], offset - region.start)
        if (rings := self._layout.program.rings) and (stride := self._layout.stride_of(view)):
            return pointer + self._scalar(rings.turn).to(INDEX) * stride
        return pointer
