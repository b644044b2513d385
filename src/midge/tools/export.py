"""Exports a model as C."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from midge.api.model import ModelSource
from midge.api.recipe import LoadKeywords, LoadOptions, Recipe
from midge.errors import InputError, MidgeError, RunError
from midge.tools.bands import Bands, bands_of
from midge.tools.byte_counts import byte_count
from midge.tools.chain import Chain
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
    chain_bytes: int | None = None  # the struct that holds all of a chain's memory, the arena included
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
    chain: Chain | None = None,
    **loading: Unpack[LoadKeywords],
) -> ExportResult:
    """Write a model as C99 into `folder`. If anything fails, the folder stays as it was.

    With `verify`, the export is first built for the target and run under QEMU, on the files in `inputs` or
    on random values, and VerifyError is raised unless it gives the desktop's results. `sources`,
    `include_dirs` and `defines` add the user's own code to those builds, and `cc` and `cflags` make them the
    user's own. `chain` adds the job around the model. docs/export.md and docs/chain.md have the rest.
    """
    # These bring in Jinja and pyelftools, which `import midge` does without.
    from midge.export.blob_recipe import BlobRecipe
    from midge.export.emulation import Extras, builds_to_verify
    from midge.export.folder import Destination
    from midge.export.generate import generate
    from midge.export.packaging import SUBFOLDERS, packaged_files
    from midge.tools.chain.plan import plan_chain
    from midge.tools.chain.source import ChainExport, ChainSource
    from midge.tools.chain.verify import verify_chain

    idle_inputs = inputs and not (chain and self_test)  # a chain's self-test holds the first
    if not verify and (
        idle_inputs or sources or include_dirs or defines or (timeout, cc, cflags) != (None,) * 3
    ):
        raise InputError(
            "inputs, sources, include folders, defines, a timeout, a compiler and its flags are for "
            "verifying. Add --verify."
        )
    if chain and (caller_buffers or (fast_ram, slice_work) != (None, None)):
        raise InputError(
            "a chain keeps all its memory in one struct and runs the model whole, so it takes no fast RAM, "
            "caller's buffers or slices. Leave those out, or export the model alone."
        )
    extras, builds = Extras(as_paths(sources), as_paths(include_dirs), defines), builds_to_verify(cc, cflags)
    recipe = Recipe.of(model, LoadOptions(**loading))
    program = recipe.program()
    budget = None if ram is None else byte_count(ram)
    shared = {"target": target, "optimize": optimize, "weights_section": weights_section}
    source = chain and ChainSource(
        plan_chain(chain, recipe, program), name, **shared, code_section=code_section
    )
    code: dict[str, Any] = {  # the options that shape it, which each later blob must be made with
        "target": target,
        "optimize": optimize,
        "ram": source.room_for_model(budget) if source else budget,
        "fixed_scales": bool(chain),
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
    export = source.around(export, self_test, inputs) if source else export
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

    if verify and isinstance(export, ChainExport):
        verification: Verification | None = verify_chain(export, inputs, builds, extras, timeout)
    else:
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
        chain_bytes=export.chain_bytes if isinstance(export, ChainExport) else None,
        fast_bytes=next((region.size for region in layout.regions if region.name == "fast_scratch"), None),
        blob_bytes=len(export.blob.data) if export.blob else None,
        architecture=export.blob.architecture.hex() if export.blob else None,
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
