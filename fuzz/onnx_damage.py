"""A damaged ONNX file must become a model that loads, or raise midge's own error: python -m fuzz.onnx_damage

With --sound, random chains of layers are left whole, and must give what ONNX Runtime does.
"""

from collections import Counter
from contextlib import closing, suppress
from functools import cache

import click
import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

import midge
from fuzz.isolation import Died, Isolated
from fuzz.trial import LIMITS
from midge.formats.onnx import read_onnx, run_source
from midge.formats.onnx.ops import EXPANDED, HANDLERS
from midge.formats.tflite import write_bytes
from tests.support import onnx_cases, onnx_models, onnx_networks

_NUMBERS = (0, 1, 2, 3, 5, 7, -1, -2, 64, 1000, 2**20, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63))
_REALS = (0, -1, 0.5, 3, 1e-30, 1e9, 1e38, np.inf, np.nan)
_KINDS = sorted({*HANDLERS, *EXPANDED, "ConstantOfShape", "Range", "OneHot", "NonZero", "If", "Loop"})


@cache
def _networks():
    return [
        *(onnx_networks.recurrent(kind) for kind in ("LSTM", "GRU")),
        onnx_networks.plain_cnn(),
        onnx_networks.with_control_flow(),
        onnx_networks.classifier(),
        onnx_networks.trained_with_quantization(),
        onnx_networks.in_qlinear_ops(),
    ]


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _fields(message):
    """Each field that is set, at any depth."""
    for field, value in message.ListFields():
        yield message, field
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def _other_value(rng, model, message, field):
    if field.name == "op_type":
        return _pick(rng, _KINDS)
    if field.name == "raw_data":
        values = onnx.numpy_helper.to_array(message).copy()
        values.flat[rng.integers(values.size)] = _pick(rng, _REALS if values.dtype.kind == "f" else _NUMBERS)
        return values.tobytes()
    if field.type == FieldDescriptor.TYPE_STRING:
        return _pick(rng, ["", *(name for node in model.graph.node for name in node.input)])
    if field.type == FieldDescriptor.TYPE_BYTES:
        return _pick(rng, [b"", b"\xff", b"SAME_LOWER", b"VALID", b"wrap", b"reverse"])
    return _pick(rng, _REALS if field.type == FieldDescriptor.TYPE_FLOAT else _NUMBERS)


def _damage_a_field(rng, model):
    message, field = _pick(rng, list(_fields(model)))
    value = getattr(message, field.name)
    if field.type == FieldDescriptor.TYPE_MESSAGE or rng.random() < 0.1:
        if field.is_repeated:
            del value[rng.integers(len(value))]
        else:
            message.ClearField(field.name)
    elif field.is_repeated:
        value[rng.integers(len(value))] = _other_value(rng, model, message, field)
    else:
        setattr(message, field.name, _other_value(rng, model, message, field))


def damaged(seed):
    rng = np.random.default_rng(seed)
    if seed % 2:
        content = _pick(rng, _pick(rng, [each for each in onnx_cases.cases().values() if each])).model
    else:
        content = _pick(rng, _networks()) if rng.random() < 0.5 else onnx_networks.chain(seed, length=3)
    if rng.random() < 0.25:
        octets = np.frombuffer(content, np.uint8).copy()
        octets[rng.integers(len(octets), size=2)] = rng.integers(256, size=2)
        return octets[: _pick(rng, [None, None, None, rng.integers(len(octets))])].tobytes()
    model = onnx.ModelProto.FromString(content)
    for _ in range(rng.integers(1, 4)):
        with suppress(ArithmeticError, LookupError, TypeError, ValueError):  # the field cannot hold that
            _damage_a_field(rng, model)
    return model.SerializeToString()


def try_damaged(seed):
    midge.set_limits(**LIMITS)
    try:
        reading = read_onnx(damaged(seed), "damaged.onnx")
    except midge.MidgeError as error:
        assert str(error).startswith("damaged.onnx: ")
        assert not isinstance(error.__cause__, MemoryError), error
        return "refused"
    try:
        midge.load(write_bytes(reading.graph), engine="reference")
    except midge.MidgeError as error:
        assert "past the limit" in str(error) or "scale" in str(error), error  # the file's own faults
        return "refused at load"
    with suppress(midge.UnsupportedError):
        run_source(reading, onnx_models.sample_inputs(reading), seconds=1)
    return "converted"


def try_sound(seed):
    onnx_models.check(onnx_networks.chain(seed), keep_layout=seed % 4 == 0)
    return "agreed"


def campaign(attempt, seeds, report=print):
    """The count of each outcome. Each seed runs in a process with capped time and memory."""

    def outcome_of(seed):
        try:
            return attempt(seed)
        except Exception as error:
            return f"FAULT {type(error).__name__}: {error}"

    counts = Counter()
    with closing(Isolated(outcome_of, seconds=20)) as worker:
        for seed in seeds:
            try:
                outcome = worker(seed)
            except Died as death:
                outcome = f"FAULT {death}"
            if outcome.startswith("FAULT"):
                report(f"seed {seed}: {outcome}")
            counts["FAULT" if outcome.startswith("FAULT") else outcome] += 1
    return counts


@click.command()
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--count", default=20_000, show_default=True)
@click.option("--sound", is_flag=True, help="Compare undamaged models with ONNX Runtime.")
def main(first, count, sound):
    if not sound:
        onnx_cases.cases()  # once, before any fork
    counts = campaign(try_sound if sound else try_damaged, range(first, first + count), click.echo)
    for outcome, times in counts.most_common():
        click.echo(f"{times:8,}  {outcome}")
    raise SystemExit("FAULT" in counts)


if __name__ == "__main__":
    main()
