"""Firmware that was written for TFLM builds with an export's header."""

import struct
from pathlib import Path

import numpy as np
import pytest

import midge
from midge.export.emulation import BOARDS, Build, Extras
from midge.export.emulation.toolchain import HARNESS, WARNINGS, Toolchain
from tests.support import control
from tests.support.devices import need_tools
from tests.support.engines import reference
from tests.support.exports import DEMO_MODEL


@pytest.mark.parametrize(
    ("target", "updatable"),
    [
        pytest.param("c99", True, marks=pytest.mark.slow),
        pytest.param("cortex-m4", False, marks=pytest.mark.emulated),
    ],
)
def test_two_models_run_through_tflms_interface(tmp_path, target, updatable):
    total = control.running_total()
    for name, model in (("shapes", DEMO_MODEL), ("total", total)):
        header = f"g_{name}_model_data"
        midge.export_c(model, tmp_path, target=target, name=name, updatable=updatable, tflm_header=header)
    (tmp_path / "out").touch()
    toolchain = Toolchain(
        BOARDS[need_tools(target)], tmp_path, Extras([], [HARNESS, tmp_path]), Build(("-Og",))
    )
    main = toolchain.compile(Path(__file__).with_name("tflm_main.cpp"), "-std=c++11", "-pedantic", *WARNINGS)
    toolchain.link([main, *map(toolchain.compile, tmp_path.glob("*.c"))])
    assert toolchain.run(60).returncode == 0

    (picture,), (number,) = (midge.load(each, engine="reference").inputs for each in (DEMO_MODEL, total))
    pixels = (np.arange(np.prod(picture.shape)) % 100).astype(np.int8).reshape(picture.shape)
    once, twice = reference(total, [[np.full(number.shape, 1.5, np.float32)]] * 2)
    outputs = [*reference(DEMO_MODEL, [[pixels]])[0], *once, *twice, *once]
    described = struct.pack(
        "<4ifi", *picture.shape, *picture.quantization.scales, *picture.quantization.zero_points
    )
    assert (tmp_path / "out").read_bytes() == described + b"".join(each.tobytes() for each in outputs)
