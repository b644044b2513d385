"""Exports a model as C."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from midge.api.model import ModelSource, load_program
from midge.api.recipe import LoadKeywords
from midge.errors import InputError, MidgeError, RunError
from midge.tools.bands import Bands, bands_of
from midge.tools.byte_counts import byte_count
from midge.tools.trial_inputs import PathLike, as_paths
from midge.tools.verify import Verification, verify_export

if TYPE_CHECKING:
    from midge.export.vendor import VendorKernel


@dataclass(frozen=True)
class ExportResult:
    name: str
    target: str  # never an alias
    files: tuple[Path, ...]  # none if verification failed
    arena_bytes: int
    scratch_bytes: int
    state_bytes: int
    bands: Bands | None  # None unless layers run in bands of rows
    verification: Verification | None
    stack_bytes: int  # the header's bound for optimised builds
    identity: str
    fast_bytes: int | None = None  # the part of the scratch that is for fast RAM
    blob_bytes: int | None = None
    architecture: str | None = None  # that a blob must have


class VerifyError(RunError):
    """The export did not give the desktop's results, so nothing was written."""

    def __init__(self, message: str, result: ExportResult) -> None:
        super().__init__(message)
        self.result = result


class BudgetError(MidgeError):
    """The model does not fit the RAM that it was given, so nothing was written."""


def export_c(
    model: ModelSource,
    folder: PathLike,
    *,
    target: str = "c99",
    name: str = "model",
    optimize: str = "balanced",
    ram: int | str | None = None,
    package: str | None = None,
    keep_input: bool = False,
    self_test: bool = False,
    weights_section: str | None = None,
    code_section: str | None = None,
    vendor: Sequence[PathLike | VendorKernel] = (),
    updatable: bool = False,
    fast_ram: int | str | None = None,
    caller_buffers: bool = False,
    slice_work: int | str | None = None,
    tflm_header: str | None = None,
    verify: bool = False,
    inputs: Sequence[PathLike] = (),
    sources: Sequence[PathLike] = (),
    include_dirs: Sequence[PathLike] = (),
    defines: Sequence[str] = (),
    timeout: float | None = None,
    cc: str | None = None,
    cflags: str | None = None,
    **loading: Unpack[LoadKeywords],
) -> ExportResult:
    """Write a model as C99 into `folder`. If anything fails, the folder stays as it was.

    With `verify`, the export is first built for the target and run under QEMU, on the files in `inputs` or
    on random values, and VerifyError is raised unless it gives the desktop's results. `sources`,
    `include_dirs` and `defines` add the user's own code to those builds, and `cc` and `cflags` make them the
    user's own. docs/export.md has the rest.
    """
    # These bring in Jinja and pyelftools, which `import midge` does without.
    from midge.export.blob_recipe import BlobRecipe
    from midge.export.emulation import Extras, builds_to_verify
    from midge.export.folder import Destination
    from midge.export.generate import generate
    from midge.export.packaging import SUBFOLDERS, packaged_files

    if not verify and (inputs or sources or include_dirs or defines or (timeout, cc, cflags) != (None,) * 3):
        raise InputError(
            "inputs, sources, include folders, defines, a timeout, a compiler and its flags are for "
            "verifying. Add --verify."
        )
    extras, builds = Extras(as_paths(sources), as_paths(include_dirs), defines), builds_to_verify(cc, cflags)
    program = load_program(model, **loading)
    budget = None if ram is None else byte_count(ram)
    code: dict[str, Any] = {  # the options that shape it, which each later blob must be made with
        "target": target,
        "optimize": optimize,
        "ram": budget,
        "keep_input": bool(keep_input),
        "fast_ram": None if fast_ram is None else byte_count(fast_ram),
        "caller_buffers": bool(caller_buffers),
        "slice_work": None if slice_work is None else byte_count(slice_work, "a number"),
    }
    export = generate(
        program,
        **code,
        name=name,
        updatable=updatable,
        tflm_header=tflm_header,
        self_test=self_test,
        weights_section=weights_section,
        code_section=code_section,
        vendor=_vendor_kernels(vendor),
    )
    if budget is not None and export.ram_bytes > budget:
        raise BudgetError(
            f"{export.compiled.program.graph.source}: the least RAM that midge found is "
            f"{export.ram_bytes:,} bytes, with {export.stack.optimized} for the stack, and the budget is "
            f"{budget:,}. `midge check` shows the layer at the peak."
        )
    files, destination = packaged_files(export, package), Destination(Path(folder), name, SUBFOLDERS)
    if export.blob:
        files[f"{name}_blob.toml"] = BlobRecipe.of(export, code | loading).text()
    destination.check(files)

    verification = verify_export(export, program, inputs, builds, extras, timeout) if verify else None
    compiled, layout = export.compiled, export.compiled.layout
    result = ExportResult(
        name,
        compiled.target.name,
        (),
        layout.arena_bytes,
        layout.scratch_bytes,
        layout.state_bytes,
        bands_of(compiled),
        verification,
        export.stack.optimized,
        export.identity,
        next((region.size for region in layout.regions if region.name == "fast_scratch"), None),
        export.blob and len(export.blob.data),
        export.blob and export.blob.architecture.hex(),
    )
    if verification and verification.failure:
        raise VerifyError(
            f"{compiled.program.graph.source}: {verification.failure} Nothing was written.", result
        )
    destination.write(files)
    return replace(result, files=tuple(Path(folder, path) for path in files))


def _vendor_kernels(vendor: Sequence[PathLike | VendorKernel]) -> list[VendorKernel]:
    from midge.export.vendor_profiles import load_vendor

    if isinstance(vendor, str | os.PathLike):
        raise InputError(f"`vendor` is a list, such as [{os.fspath(vendor)!r}].")
    lists = (
        load_vendor(os.fspath(each)) if isinstance(each, str | os.PathLike) else [each] for each in vendor
    )
    return [kernel for kernels in lists for kernel in kernels]
