"""Builds an export with a compiler for its target and runs it: under QEMU, or natively for `c99`."""

from midge.export.emulation.boards import BOARDS
from midge.export.emulation.builds import RELEASE_BUILD, Build, Extras, builds_to_verify
from midge.export.emulation.emulator import DeviceFault, Emulator, Outcome
from midge.export.emulation.toolchain import Sizes, TooLarge

__all__ = [
    "BOARDS",
    "RELEASE_BUILD",
    "Build",
    "DeviceFault",
    "Emulator",
    "Extras",
    "Outcome",
    "Sizes",
    "TooLarge",
    "builds_to_verify",
]
