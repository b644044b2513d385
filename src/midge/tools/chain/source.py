"""The C files of a chain. They sit on top of the exports of the model and of each stage."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from midge.data.taps import WEIGHT_BITS, Taps
from midge.dtypes import Array, dtype_of
from midge.emit import c
from midge.emit.c.functions import StatementPrinter
from midge.emit.c.spelling import Names, filled, indent
from midge.emit.c.values import Helpers
from midge.export.generate import Export, generate
from midge.export.rendering import render
from midge.export.stack import StackBound
from midge.graph import Tensor
from midge.targets import device_target
from midge.tools.chain.camera import Camera
from midge.tools.chain.decisions import Classifier, Locator
from midge.tools.chain.microphone import Microphone
from midge.tools.chain.plan import Plan
from midge.tools.chain.trials import Trial, trials
from midge.tools.evaluation.points import ONE
from midge.tools.trial_inputs import PathLike

_ALIGNMENT = 16  # the arena's
_OWN_STACK = StackBound(192, 384)  # of the chain's own functions, down to those of an export
_PENDING_IDENTITY = "\0" * 8


@dataclass(frozen=True, kw_only=True)
class ChainExport(Export):
    """A model's export, with the files of the chain around it."""

    plan: Plan
    model: Export
    stages: dict[str, Export]
    chain_bytes: int  # the size of its struct
    table_bytes: int  # its own constants

    @property
    def ram_bytes(self) -> int:
        return self.chain_bytes + self.stack.optimized

    @property
    def calls_users_code(self) -> bool:
        return any(each.calls_users_code for each in (self.model, *self.stages.values()))


class ChainSource:
    def __init__(self, plan: Plan, name: str, **options: Any) -> None:
        """`options` are those of `generate` that the stages share with the model."""
        self._plan, self._name = plan, name
        self._stages = {
            stage: generate(recipe.program(), name=f"{name}_{stage}", **options)
            for stage, recipe in plan.stages.items()
        }

    def room_for_model(self, ram: int | None) -> int | None:
        """What a budget leaves for the model's arena and stack."""
        own = sum(self._buffers().values()) + _OWN_STACK.optimized + 2 * _ALIGNMENT
        return None if ram is None else max(ram - own, 0)

    def around(self, model: Export, self_test: bool = False, files: Sequence[PathLike] = ()) -> ChainExport:
        plan, name, stages, sensor = self._plan, self._name, self._stages, self._plan.sensor
        camera = sensor if isinstance(sensor, Camera) else None
        main, exports = model.compiled.program.main, [model, *stages.values()]
        # One scratch serves all in turn. Only the model's input and outputs outlast what writes them.
        head_bytes = stages["head"].compiled.layout.scratch_bytes if "head" in stages else 0
        rows_bytes = camera.line_bytes + camera.ring_bytes if camera else 0
        head_at, rows_at = _beside(model, main.outputs, head_bytes), _beside(model, main.inputs, rows_bytes)
        sizes = [each.compiled.layout.scratch_bytes for each in exports]
        scratch = max(*sizes, head_at + head_bytes, rows_at + rows_bytes, 1)
        buffers = {"scratch": _aligned(scratch), "state": _aligned(model.compiled.layout.state_bytes)}
        if model.blob:  # room for a context with 64-bit pointers
            buffers["context"] = _aligned(40 + 8 * (len(main.inputs) + len(main.outputs)))
        buffers |= self._buffers()
        stack = StackBound(
            max(each.stack.optimized for each in exports) + _OWN_STACK.optimized,
            max(each.stack.any_level for each in exports) + _OWN_STACK.any_level,
        )
        tables = _camera_tables(camera) if camera else {}
        values = parts_of(plan) | {
            "name": name,
            "NAME": name.upper(),
            "identity": _PENDING_IDENTITY,
            "exports": exports,
            "init_arguments": init_arguments(model),
            "stages": stages,
            "buffers": buffers,
            "chain_bytes": (chain_bytes := _aligned(sum(buffers.values()))),
            "stack": stack,
            "head_at": head_at,
            "rows_at": rows_at,
            "tables": tables,
            "array": _array,
            "row_decoder": camera and _row_decoder(camera),
            "weight_bits": WEIGHT_BITS,
            "one": ONE,
            "self_test": self_test and _self_test(plan, *trials(plan, files, only_start=True)),
        }
        own = {f"{name}_chain.{kind}": render(f"chain/chain.{kind}", **values) for kind in "hc"}
        identity = hashlib.sha256("".join(own.values()).encode()).hexdigest()[: len(_PENDING_IDENTITY)]
        texts = model.files | {file: text.replace(_PENDING_IDENTITY, identity) for file, text in own.items()}
        for stage in stages.values():
            texts |= stage.files
            switches = render("chain/switches.c", model=name.upper(), stage=stage)
            texts[f"{stage.name}.c"] = switches + texts[f"{stage.name}.c"]
        labels = plan.decisions.labels if plan.decisions else []
        table_bytes = sum(x.nbytes for x in tables.values()) + sum(len(x.encode()) + 5 for x in labels)
        whole = replace(model, stack=stack, files=texts)
        return ChainExport(
            **vars(whole),
            plan=plan,
            model=model,
            stages=stages,
            chain_bytes=chain_bytes,
            table_bytes=table_bytes,
        )

    def _buffers(self) -> dict[str, int]:
        """The bytes of the struct's members, but for the model's own."""
        plan, sizes = self._plan, {"status": 4}
        if isinstance(sensor := plan.sensor, Microphone):
            sizes["features_state"] = _aligned(self._stages["features"].compiled.layout.state_bytes)
            sizes |= {"counts": 8, "samples": _aligned(2 * sensor.frame, 4)}
            sizes["features"] = _aligned(plan.program.main.inputs[0].nbytes, 4)
        if isinstance(decisions := plan.decisions, Locator):
            sizes["result"] = 4 + 24 * decisions.most
        elif decisions:
            sizes["result"] = 8 * decisions.top
            if decisions.detector:
                keywords = len(decisions.keywords)
                sizes["result"] += 4 + 8 * keywords
                sizes["history"] = 4 + 4 * keywords * (decisions.detector.smooth + 1)
        return sizes


def init_arguments(model: Export) -> str:
    """C, for the self-test and the harness. They run the model that was exported."""
    prefix = model.name.upper()
    return f"chain, {prefix}_BUILT_IN_BLOB, {prefix}_BLOB_BYTES" if model.blob else "chain"


def parts_of(plan: Plan) -> dict[str, Any]:
    """For the templates: each kind of part, or None."""
    kinds = {"microphone": Microphone, "camera": Camera, "classifier": Classifier, "locator": Locator}
    parts = {
        name: next((part for part in (plan.sensor, plan.decisions) if isinstance(part, kind)), None)
        for name, kind in kinds.items()
    }
    return parts | {"decisions": plan.decisions, "main": plan.program.main}


def _aligned(size: int, alignment: int = _ALIGNMENT) -> int:
    return size + -size % alignment


def _beside(export: Export, tensors: Iterable[Tensor], size: int) -> int:
    """The lowest offset in the scratch at which `size` bytes leave these tensors alone."""
    compiled, offset = export.compiled, 0
    views = [(compiled.program.tensors[tensor], tensor.nbytes) for tensor in tensors]
    places = [(compiled.layout.offsets[v.buffer] + v.offset * v.dtype.size, count) for v, count in views]
    for start, count in sorted(places):
        if offset + size > start:
            offset = max(offset, _aligned(start + count))
    return offset


def _camera_tables(camera: Camera) -> dict[str, Array]:
    def of_axis(name: str, taps: Taps) -> dict[str, Array]:
        """Most ratios repeat a few rows of weights, which are stored once."""
        weights, phases = np.unique(taps.weights, axis=0, return_inverse=True)
        return {
            f"{name}_taps": np.c_[taps.firsts, phases.ravel()].astype(np.uint16),
            f"{name}_weights": weights,
        }

    return of_axis("across", camera.across) | of_axis("down", camera.down) | {"levels": camera.levels}


def _row_decoder(camera: Camera) -> dict[str, Any]:
    function, helpers = camera.row_decoder(), Helpers(device_target("c99"))
    printer = StatementPrinter(helpers, Names(memory.name for memory in function.parameters), function.body)
    printer.spelt |= {memory: memory.name for memory in function.parameters}
    return {"lines": printer.block(function.body), "helpers": helpers.definitions.values()}


def _array(name: str, values: Array) -> str:
    dtype = dtype_of(values)
    lines = filled([c.literal(value, dtype) for value in values.ravel().tolist()] or ["0"])
    return "\n".join([f"static const {c.type_name(dtype)} {name}[] = {{", *indent(lines), "};"])


def _self_test(plan: Plan, trial: Trial) -> dict[str, Any]:
    def checksum(arrays: Iterable[Array]) -> int:
        """CPUs differ in the bits of a NaN, and may in the sign of a zero, so each counts as 0."""
        plain = (
            np.where(x == x, x + np.float32(0), np.float32(0)) if x.dtype == np.float32 else x for x in arrays
        )
        return zlib.crc32(b"".join(each.tobytes() for each in plain))

    (data,), runs = trial.data, trial.runs
    stride = data.strides[0]
    if isinstance(plan.sensor, Camera):  # the rows may overlap
        data = np.concatenate([data[:-1, :stride].ravel(), data[-1]])
    checksums = [
        checksum(x for run in runs for x in run.inputs) * bool(plan.sensor),
        checksum(x for run in runs for x in run.outputs),
        checksum(run.result for run in runs),
    ]
    return {"data": data, "stride": stride, "checksums": checksums}
