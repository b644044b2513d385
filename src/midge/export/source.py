"""The header and the C files of a compiled model."""

import hashlib
from dataclasses import dataclass

from midge.compiler import Compiled, Goal, Keep
from midge.compiler.layout import Region
from midge.dtypes import FLOAT32, FLOAT64
from midge.emit import c
from midge.export.blob import BlobFile
from midge.export.context import Context, pausing
from midge.export.rendering import render
from midge.export.self_test import INCREMENT, MULTIPLIER, plan_self_test
from midge.export.stack import StackBound
from midge.export.tflm import tflm_header
from midge.graph import Quantization, Tensor
from midge.ir.assembly import Extension
from midge.ir.statements import OpBlock
from midge.isa.arm import FPU
from midge.steps import View

# The identity is a checksum of text that holds it. Until it is known, this stands in its place.
_PENDING_IDENTITY = "\0" * 8

# The functions of the C API that take memory, each with the parameters that follow that.
_FUNCTIONS = {
    **dict.fromkeys(("init", "invoke"), ""),
    **dict.fromkeys(("input", "output"), ", index"),
    **dict.fromkeys(("init_shared", "invoke_shared"), ", state"),
}


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    label: str  # such as "input0"
    description: str
    tensor: Tensor
    offset: int  # in the arena
    region: Region
    quantization: Quantization | None  # if the header's helpers can work with it


def source_files(
    compiled: Compiled,
    stack: StackBound,
    name: str,
    self_test: bool = False,
    weights_section: str | None = None,
    code_section: str | None = None,
    tflm_array: str | None = None,
) -> tuple[str, dict[str, str], BlobFile | None]:
    """The export's identity, the text of each file by its name, and its blob."""
    unit = unit_of(compiled, f"{name}_{_PENDING_IDENTITY}")
    program, prefix = compiled.program, name.upper()
    main, context = program.main, Context.of(compiled)

    begun: set[int] = set()

    def with_hooks(layer: OpBlock, lines: list[str]) -> list[str]:
        if layer.number is None:
            return lines
        hook = "RESUME" if layer.number in begun else "BEGIN"  # a later band
        begun.add(layer.number)
        return [f"{prefix}_LAYER_{hook}({layer.number});", *lines, f"{prefix}_LAYER_END({layer.number});"]

    values = {
        "name": name,
        "NAME": prefix,
        "identity": _PENDING_IDENTITY,
        "prefix": unit.helpers.prefix,
        "functions": _plain_functions(compiled) | ({"self_test": ""} if self_test else {}),
        "compiled": compiled,
        "stack": stack,
        "unit": unit,
        "inputs": _ports(compiled, "input", main.inputs, program.inputs),
        "outputs": _ports(compiled, "output", main.outputs, program.outputs),
        "layer_count": len(main.ops),
        "keeps_input": compiled.options.keep is not Keep.OUTPUTS,
        "weights_section": weights_section,
        "code_section": code_section,
        "kernels": unit.kernel_definitions(),
        "reset": unit.body(compiled.reset, lambda layer, lines: lines),
        "invoke": unit.body(compiled.invoke, with_hooks, pausing(prefix)),
        "context": context,
        "self_test": self_test,
        "float32": FLOAT32,
        "float64": FLOAT64,
    }
    if self_test:
        test = plan_self_test(compiled, name)
        values["self_test_lines"] = unit.body(compiled.invoke, test.checked)
        values["element_source"], values["generator"] = test.element_source, (MULTIPLIER, INCREMENT)
    blob = values["blob"] = BlobFile.of(compiled, unit)
    values["extensions"] = _extensions(unit)
    files = {f"{name}.h": render("model.h", **values), f"{name}.c": render("model.c", **values)}
    if unit.constants:
        files[f"{name}_weights.c"] = render("weights.c", **values)
    if blob:
        files[f"{name}_blob.c"] = render("blob.c", **values)
    if unit.cpp_calls:
        files[f"{name}_vendor.cpp"] = render("vendor.cpp", **values)
    if tflm_array:
        files[f"{name}_tflm.h"] = tflm_header(tflm_array, values)
    checksum = hashlib.sha256()
    for text in files.values():
        checksum.update(text.encode())
    identity = checksum.hexdigest()[: len(_PENDING_IDENTITY)]
    return identity, {file: text.replace(_PENDING_IDENTITY, identity) for file, text in files.items()}, blob


def _plain_functions(compiled: Compiled) -> dict[str, str]:
    """Without a context, an init or an invoke would not know its blob."""
    if not compiled.blob:
        return _FUNCTIONS
    has_one_scratch = len(compiled.layout.regions) == 2
    return {function: _FUNCTIONS[function] for function in ("input", "output") if has_one_scratch}


def unit_of(compiled: Compiled, prefix: str) -> c.Unit:
    specializes, has_blob = compiled.options.goal is Goal.SPEED, compiled.options.is_updatable
    return c.Unit([compiled.reset, compiled.invoke], prefix, compiled.target, specializes, is_wary=has_blob)


def _extensions(unit: c.Unit) -> list[Extension]:
    """The extensions that a build must have. Floats are plain C, but far slower without the FPU."""
    helpers = unit.helpers
    used = helpers.extensions | ({FPU} if FLOAT32 in helpers.float_types else set())
    return [extension for extension in helpers.target.extensions if extension in used]


def _ports(compiled: Compiled, role: str, tensors: list[Tensor], views: list[View]) -> list[Port]:
    ports = []
    for index, (tensor, view) in enumerate(zip(tensors, views, strict=True)):
        quantization, region = tensor.quantization, compiled.layout.region_of(view)
        offset = compiled.layout.offsets[view.buffer] + view.offset * view.dtype.size
        usable = (
            quantization
            and not quantization.per_channel
            and not tensor.dtype.is_float
            and 1 < tensor.dtype.bits <= 16
        )
        name = compiled.program.graph.public_name(tensor)
        description = f"{role.title()} {index}, {name}: {tensor.dtype}{list(tensor.shape)}"
        ports.append(
            Port(f"{role}{index}", description, tensor, offset, region, quantization if usable else None)
        )
    return ports
