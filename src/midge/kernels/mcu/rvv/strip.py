"""A strip of lanes, which is as long in bytes and halves as it is in words."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Strip:
    registers: int  # in the group that holds its int32. With 4 or more, its bytes fill whole registers

    def start(self, granted: str, wanted: str, bits: int) -> str:
        return f"vsetvli {granted}, {wanted}, e{bits}, m{self.registers * bits // 32}, ta, ma"

    def switch(self, bits: int) -> str:
        """The same lanes, with elements of another width."""
        return self.start("zero", "zero", bits)

    def narrow(self, groups: Sequence[int]) -> list[str]:
        """Saturates the int32 in each group of registers to int8, in place."""
        clips = [f"vnclip.wi v{group}, v{group}, 0" for group in groups]
        return [self.switch(16), *clips, self.switch(8), *clips]
