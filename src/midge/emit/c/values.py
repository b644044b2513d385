"""Prints expressions, and the small helper functions that they call."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable

from midge.dtypes import BOOL, INDEX, INT32, DType
from midge.emit.c.spelling import Names, cast_bytes, comment, guarded, indent, literal, type_name
from midge.ir import expr as e
from midge.ir.assembly import Extension, Instruction
from midge.ir.bounds import Bounds
from midge.isa import Target
from midge.isa.arm import SATURATIONS, leading_zeros_by_words

# How tightly printed text binds. Shifts, comparisons and bitwise operators always get parentheses.
_LOOSE, _SUM, _PRODUCT, _ATOM = range(4)
_BINDING = {"add": _SUM, "sub": _SUM, "mul": _PRODUCT, "div": _PRODUCT}


class Helpers:
    """The functions that kernels call, each defined once and after those that it calls.

    It also notes what the printed code asks of a build.
    """

    def __init__(self, target: Target, prefix: str = "", is_wary: bool = False) -> None:
        """If it `is_wary`, the code stays well defined where a shift or an index is far out of range."""
        self.target, self.prefix, self.is_wary = target, prefix, is_wary
        self.definitions: dict[str, str] = {}
        self.extensions: set[Extension] = set()
        self.float_types: set[DType] = set()  # those that it computes with, not those that it only moves
        self.has_assembly = False

    def guard(self, extension: Extension | None) -> str:
        """The preprocessor's condition for using inline assembly that needs this extension."""
        if extension is None:
            return "defined(__GNUC__)"
        self.extensions.add(extension)
        return f"MIDGE_USE_{extension.name}"

    def use(
        self,
        name: str,
        result: DType,
        parameters: dict[str, DType],
        body: Callable[[], list[str]],
        note: str = "",
    ) -> str:
        """Returns the function's name, which has the type of its first parameter in it."""
        name += "_" + type_name(next(iter(parameters.values()))).removesuffix("_t")
        if name not in self.definitions:
            listed = ", ".join(f"{type_name(dtype)} {parameter}" for parameter, dtype in parameters.items())
            lines = [f"MIDGE_HELPER {type_name(result)} {name}({listed})", "{", *indent(body()), "}"]
            self.definitions[name] = "\n".join([comment(note), *lines] if note else lines)
        return name


class ValuePrinter:
    def __init__(self, helpers: Helpers, names: Names) -> None:
        self.helpers = helpers
        self.names = names
        self.bounds = Bounds()
        self.spelt: dict[e.Expr | e.Memory, str] = {}  # variables, settings and memories
        self.from_data: set[e.Expr] = set()  # the variables that `comes_from_data` holds for
        self._temporaries: dict[e.Expr, str] = {}

    def temporaries(self, roots: Iterable[e.Expr]) -> list[str]:
        """Begin a statement: declare whatever its expressions use more than once."""
        nodes = list(e.walk(roots))
        uses = Counter(arg for node in nodes for arg in node.args)
        self._temporaries = {}
        lines = []
        for node in nodes:
            if uses[node] > 1 and node.args:
                name = self.names.new("t")
                lines.append(f"const {type_name(node.dtype)} {name} = {self.text(node)};")
                self._temporaries[node] = name
        return lines

    def text(self, node: e.Expr, at_least: int = _LOOSE) -> str:
        text, binding = (self._temporaries[node], _ATOM) if node in self._temporaries else self._print(node)
        return text if binding >= at_least else f"({text})"

    def pointer(self, pointer: e.Pointer) -> str:
        base, offset = self.spelt[pointer.memory], self.text(pointer.offset, _PRODUCT)
        return base if offset == "0" else f"{base} + {offset}"

    def comes_from_data(self, index: e.Expr) -> bool:
        """Whether an index depends on a whole word that was loaded or worked out, and so may be anything."""
        return any(
            node in self.from_data
            or (node.dtype is INDEX and isinstance(node, e.Convert) and node.args[0].dtype.bits >= 32)
            for node in e.walk([index])
        )

    def _print(self, node: e.Expr) -> tuple[str, int]:
        assert node.lanes == 1, "C gets scalar kernels"
        if isinstance(node, e.Binary | e.Compare | e.Convert | e.Apply):
            self.helpers.float_types.update(each.dtype for each in (node, *node.args) if each.dtype.is_float)
        match node:
            case e.Const():
                return literal(node.value, node.dtype), _ATOM if node.value >= 0 else _LOOSE
            case e.Var() | e.Setting():
                return self.spelt[node], _ATOM
            case e.Binary():
                return self._binary(node, *node.args)
            case e.Compare():
                return self._compare(node, *node.args)
            case e.Select():
                return "{} ? {} : {}".format(*(self.text(arg, _SUM) for arg in node.args)), _LOOSE
            case e.Convert() if (
                type_name(node.dtype) == type_name(node.args[0].dtype) and node.args[0].dtype is not BOOL
            ):
                return self.text(node.args[0], _ATOM), _ATOM
            case e.Convert():
                return f"({type_name(node.dtype)}){self.text(node.args[0], _ATOM)}", _ATOM
            case e.Bitcast():
                members = f"{type_name(node.args[0].dtype)} from; {type_name(node.dtype)} to;"
                union = f"union {{ {members} }} bits = {{x}};"
                return self._call(f"{node.dtype}_with_bits_of", node, "x", [union, "return bits.to;"])
            case e.LeadingZeros():
                return self._apply(leading_zeros_by_words(node.args[0])), _ATOM
            case e.Apply():
                return self._apply(node), _ATOM
            case e.Load():
                return self._load(node), _ATOM
        raise TypeError(f"C has no {type(node).__name__}")

    def _binary(self, node: e.Binary, a: e.Expr, b: e.Expr) -> tuple[str, int]:
        dtype, op = node.dtype, node.op
        match op, a, b:
            case "min", e.Binary(op="max", args=(x, e.Const() as low)), e.Const() if dtype is INT32:
                saturate = SATURATIONS.get((low.value, b.value))
                if saturate and self.helpers.target.has(saturate.extension) and a not in self._temporaries:
                    return self._apply(saturate(x)), _ATOM
        if op in ("shl", "shr") and self.helpers.is_wary and dtype is not INDEX:
            # Other bounds may rest on a promise, such as that a value is positive.
            is_plain = isinstance(b, e.Const) or (isinstance(b, e.Binary) and b.op == "and")
            least, most = self.bounds.of(b)
            if not is_plain or least < 0 or most >= dtype.bits:
                return self._print(e.binary(op, a, b & dtype.bits - 1))
        if op in ("min", "max"):
            return self._call(op, node, "ab", [f"return b {'<' if op == 'min' else '>'} a ? b : a;"])
        symbol, binding = e.SYMBOLS[op], _BINDING.get(op, _LOOSE)
        is_trusted = dtype is INDEX and not (self.helpers.is_wary and self.comes_from_data(node))
        if not dtype.is_float and not is_trusted and op in ("add", "sub", "mul", "shl"):
            fits = dtype is not INDEX and self.bounds.fits(node)
            defined = fits and (op != "shl" or self.bounds.of(a)[0] >= 0)
            if not defined and (dtype.is_signed or dtype.size < INT32.size):
                unsigned = f"(uint{32 if dtype is INDEX else max(dtype.bits, 32)}_t)"
                body = f"return ({type_name(dtype)})({unsigned}a {symbol} {unsigned}b);"
                return self._call(f"wrapping_{op}", node, "ab", [body])
        if op == "sub" and isinstance(a, e.Const) and a.value == 0 and not dtype.is_float:
            return f"-{self.text(b, _ATOM)}", _LOOSE
        left, right = (binding, binding + 1) if binding else (_ATOM, _ATOM)
        if dtype.is_float and op == "div":
            return f"{self.text(a, left)} / {self._pinned(self.text(b), dtype)}", binding
        text = f"{self.text(a, left)} {symbol} {self.text(b, right)}"
        return (self._pinned(text, dtype), _ATOM) if dtype.is_float and op == "mul" else (text, binding)

    def _pinned(self, text: str, dtype: DType) -> str:
        """Some of clang's flags fuse products and invert divisors, whatever a pragma says."""
        body = [f"MIDGE_PIN_{type_name(dtype).upper()}(x);", "return x;"]
        note = "The value as it is, hidden from a compiler that would change the arithmetic around it."
        return f"{self.helpers.use('pinned', dtype, {'x': dtype}, lambda: body, note)}({text})"

    def _compare(self, node: e.Compare, a: e.Expr, b: e.Expr) -> tuple[str, int]:
        # Compilers warn of a comparison that its operands' types decide, unless it is in a function.
        if a is b or (not a.dtype.is_signed and not a.dtype.is_float and node.op not in ("eq", "ne")):
            return self._call(node.op, node, "ab", [f"return a {e.SYMBOLS[node.op]} b;"])
        return f"{self.text(a, _SUM)} {e.SYMBOLS[node.op]} {self.text(b, _SUM)}", _LOOSE

    def _call(self, name: str, node: e.Expr, parameters: str, body: list[str]) -> tuple[str, int]:
        types = {parameter: arg.dtype for parameter, arg in zip(parameters, node.args, strict=True)}
        function = self.helpers.use(name, node.dtype, types, lambda: body)
        return f"{function}({', '.join(map(self.text, node.args))})", _ATOM

    def _apply(self, node: e.Expr) -> str:
        assert isinstance(node, e.Apply)
        primitive = node.primitive
        replace = self.helpers.target.replacements.get(primitive)
        if replace and (replacement := replace(*node.args)) is not None:
            return self.text(replacement, _ATOM)
        names = inspect.signature(primitive.expand).parameters
        types = {name: arg.dtype for name, arg in zip(names, node.args, strict=True)}

        def body() -> list[str]:
            printer = ValuePrinter(self.helpers, Names(types))
            parameters = [e.variable(name, dtype) for name, dtype in types.items()]
            printer.spelt = {parameter: parameter.name for parameter in parameters}
            result = primitive.expand(*parameters)
            lines = [*printer.temporaries([result]), f"return {printer.text(result)};"]
            if not isinstance(primitive, Instruction) or not self.helpers.target.has(primitive.extension):
                return lines
            output, *constraints = [*primitive.constraints, *["r"] * len(types)]
            inputs = ", ".join(f'"{kind}"({name})' for kind, name in zip(constraints, types, strict=False))
            keyword = "__asm__" if primitive.template else "__asm__ __volatile__"
            assembly = f'{keyword}("{primitive.template}" : "{output}"(result) : {inputs});'
            guard = self.helpers.guard(primitive.extension)
            return guarded(guard, [f"{type_name(node.dtype)} result;", assembly, "return result;"], lines)

        function = self.helpers.use(
            primitive.name, node.dtype, types, body, (primitive.__doc__ or "").split("\n")[0]
        )
        return f"{function}({', '.join(map(self.text, node.args))})"

    def _load(self, node: e.Load) -> str:
        if type_name(node.dtype) == type_name(node.memory.dtype):
            return f"{self.spelt[node.memory]}[{self.text(node.args[0])}]"
        return "*" + cast_bytes(
            self.pointer(e.Pointer(node.memory, node.args[0])), node.dtype, writable=False
        )
