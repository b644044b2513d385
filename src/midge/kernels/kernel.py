"""A step's function, together with all the memory that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from midge.dtypes import INT32, DType
from midge.ir import Builder, Expr, Function, Memory, Pointer
from midge.ir.confine import Extent, confine
from midge.ir.expr import Load, walk
from midge.ir.statements import Invoke, Local, Subroutine, expressions, pointers, statements
from midge.steps import View

_CACHE_LINE = 64


class Declined(Exception):
    """Raised by a tuned kernel, with the reason why it cannot serve a step of its kind."""


@dataclass(frozen=True)
class Kernel:
    function: Function
    views: dict[Memory, View]  # for each parameter that is not a table of the kernel's own
    scratch_bytes: int = 0
    word_aligned: View | None = None  # an input that the layout must start at a multiple of four bytes
    reads_ahead: bool = False  # it never reads what an output came from once it has stored that output
    in_blob: frozenset[Memory] = frozenset()  # the constant parameters that an update replaces
    clamps: int | None = None  # if it is confined already

    def confine(self) -> int:
        """Keep it inside its buffers. Returns the number of accesses that needed a clamp for that."""
        return confine(self.function, self.extents) if self.clamps is None else self.clamps

    @property
    def extents(self) -> dict[Memory, Extent]:
        return {at: Extent(v.buffer.size, v.offset, v.buffer.data) for at, v in self.views.items()}


class KernelBuilder(Builder):
    def __init__(self, name: str, is_tuned: bool = False) -> None:
        super().__init__()
        self._name, self._is_tuned = name, is_tuned
        self._views: dict[Memory, View] = {}
        self._scratch_bytes = 0
        self._share: Expr | int = 0  # the turn of the parallel loop at hand
        self._shares = 1

    def read(self, name: str, view: View) -> Pointer:
        return self._parameter(Memory(name, view.dtype), view)

    def write(self, name: str, view: View) -> Pointer:
        return self._parameter(Memory(name, view.dtype, writable=True), view)

    def words(self, name: str, view: View) -> Pointer:
        """Writable, as int32. The kernel must name the view as its `word_aligned`."""
        return self._parameter(Memory(name, INT32, writable=True), view)

    def scratch(self, name: str, dtype: DType, count: int) -> Pointer:
        """Memory for this call alone. It starts with arbitrary contents."""
        self._scratch_bytes += count * dtype.size
        return self.write(name, View.new(name, dtype, (count,)))

    def own_scratch(self, name: str, dtype: DType, count: int) -> Pointer:
        """Scratch that no other turn of a parallel loop uses, even for a cache line."""
        count += -count % (_CACHE_LINE // dtype.size)
        return self.point(name, self.scratch(name, dtype, count * self._shares) + self._share * count)

    @contextmanager
    def in_parallel(self, name: str, count: int) -> Iterator[Expr]:
        with super().in_parallel(name, count) as share:
            if count > 1:
                self._share, self._shares = share, count
            yield share

    def array(self, name: str, dtype: DType, count: int) -> Pointer:
        """A few elements on the stack."""
        memory = Memory(name, dtype, writable=True)
        self.add(Local(memory, count))
        return Pointer.at(memory)

    def call(self, subroutine: Subroutine, *arguments: Pointer | Expr) -> None:
        self.add(Invoke(subroutine, arguments))

    def finish(self) -> Kernel:
        pointed = [pointer.memory for statement in statements(self.body) for pointer in pointers(statement)]
        loaded = [node.memory for node in walk(expressions(self.body)) if isinstance(node, Load)]
        tables = [memory for memory in dict.fromkeys(pointed + loaded) if memory.data is not None]
        function = Function(self._name, [*self._views, *tables], self.body, self._is_tuned)
        return Kernel(function, self._views, self._scratch_bytes)

    def _parameter(self, memory: Memory, view: View) -> Pointer:
        self._views[memory] = view
        return Pointer.at(memory)
