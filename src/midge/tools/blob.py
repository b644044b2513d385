"""Makes a blob of a retrained model, for firmware that was exported with `--updatable`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from midge.api.model import ModelSource, load_program
from midge.custom import CustomOp
from midge.errors import InputError, MidgeError
from midge.tools.text_output import staged_file
from midge.tools.trial_inputs import PathLike
from midge.tools.verify import Verification, verify_export

_MOST_VERSION = 2**32 - 1


@dataclass(frozen=True)
class BlobResult:
    file: Path
    bytes: int
    version: int
    architecture: str  # as NAME_ARCHITECTURE has it
    verification: Verification | None


class BlobError(MidgeError):
    """The firmware's code cannot run the model, so nothing was written."""


def make_blob(
    model: ModelSource,
    recipe: PathLike,
    file: PathLike,
    *,
    version: int = 0,
    verify: bool = False,
    inputs: Sequence[PathLike] = (),
    ops: Sequence[CustomOp] = (),
) -> BlobResult:
    """Write the model's constants to `file`, for the firmware whose NAME_blob.toml is `recipe`.

    Raises BlobError if the model needs other code than the firmware has. With `verify`, that code first runs
    the blob under QEMU, on the files in `inputs` or on random values. docs/shipping.md has the rest.
    """
    # These bring in Jinja and pyelftools, which `import midge` does without.
    from midge.export.blob import MAGIC
    from midge.export.blob_recipe import CODE_OPTIONS, LOAD_OPTIONS, BlobRecipe
    from midge.export.emulation import Extras, builds_to_verify
    from midge.export.generate import generate

    if not isinstance(version, int) or not 0 <= version <= _MOST_VERSION:
        raise InputError(f"a blob's version is a whole number from 0 to {_MOST_VERSION:,}, not {version!r}.")
    if inputs and not verify:
        raise InputError("inputs are for verifying. Add --verify.")
    firmware = BlobRecipe.read(Path(recipe))
    code, loading = (
        {key: value for key, value in firmware.options.items() if key in keys}
        for keys in (CODE_OPTIONS, LOAD_OPTIONS)
    )
    program = load_program(model, ops=ops, **loading)
    export, source = generate(program, updatable=True, **code), program.graph.source
    assert export.blob
    if export.blob.architecture.hex() != firmware.architecture:
        cause = firmware.difference(BlobRecipe.of(export, firmware.options))
        raise BlobError(f"{source} does not fit the firmware of {recipe}: {cause}")
    data, verification = replace(export.blob, version=version).data, None
    with staged_file(file, "blob", re.compile(MAGIC), [model, recipe]) as staged:
        if verify:
            verification = verify_export(
                export, program, inputs, builds_to_verify(None, None), Extras(), None
            )
            if verification.failure:
                raise BlobError(f"{source}: {verification.failure} Nothing was written.")
        staged.buffer.write(data)
    return BlobResult(Path(file), len(data), version, firmware.architecture, verification)
