"""Inputs and weights as SMLAD takes them: two int16 in a word.

A word of weights holds two inputs' weights for two filters: the first filter's in bytes 0 and 2, and the
second's in bytes 1 and 3. SXTB16 picks out the first. The second needs no instruction if the words are
*merged*: each half is stored as the int16 256 * second + first and multiplied as it is. The second sum is
then that total less the first sum, over 256. That is exact while it stays under 2**23, which the weights
must show.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from midge.dtypes import INT8, INT32, UINT8, UINT16, UINT32, Array
from midge.ir import Builder, Expr, Pointer, Var
from midge.ir.assembly import Line, Repeated
from midge.isa.arm import even_bytes, high_half, low_half, odd_bytes
from midge.kernels.common.convolution import Convolution
from midge.steps import View


def rows_are_word_aligned(view: View) -> bool:
    """Whether each run along the last axis starts a whole number of words into the buffer."""
    return all(elements * view.dtype.size % 4 == 0 for elements in (view.offset, view.shape[-1]))


def load_word(pointer: Pointer) -> Expr:
    """Loads four bytes at any alignment. Compilers make one load of this, where the build allows it."""
    part = UINT8 if pointer.memory.dtype is INT8 else UINT16
    parts = (pointer[index].to(part).to(UINT32) << part.bits * index for index in range(4 // part.size))
    return reduce(lambda word, part: word | part, parts).to(INT32)


def store_word(b: Builder, pointer: Pointer, word: Expr) -> None:
    """Stores a word's four bytes at any alignment."""
    word = b.let("word", word)
    for index in range(4):
        b.store(pointer + index, (word >> 8 * index).to(INT8))


def load_four(b: Builder, pointer: Pointer) -> tuple[Expr, Expr]:
    """Four inputs as two pairs of int16: 0 2 and 1 3 of int8, or 0 1 and 2 3 of int16."""
    pointer = b.point("four", pointer)
    if pointer.memory.dtype is not INT8:
        return load_word(pointer), load_word(pointer + 2)
    word = b.let("word", load_word(pointer))
    return even_bytes(word), odd_bytes(word)


@dataclass(frozen=True)
class FilterPairs:
    words: Array  # [pair of filters][pair of inputs, as `load_four` gives them]
    merged: bool

    @classmethod
    def of(cls, filters: Array, layer: Convolution) -> FilterPairs:
        """`filters` is [an even number of filters][a multiple of four inputs]."""
        input_type, may_merge = layer.dtype, not layer.step.is_updatable
        first, second = filters[0::2].astype(np.int32), filters[1::2].astype(np.int32)
        largest_sum = np.abs(second).sum(axis=1, dtype=np.int64).max() * -input_type.min
        merged = bool(may_merge and largest_sum < 2**23 and (second * 256 + first).min() >= -(2**15))
        halves = (second * 256 + (first if merged else first & 0xFF)).astype("<i2")
        if input_type is INT8:
            halves = halves.reshape(len(halves), -1, 2, 2).swapaxes(2, 3).reshape(halves.shape)
        return cls(np.ascontiguousarray(halves).view("<i4"), merged)

    def sums(self, first: Expr, second: Expr) -> tuple[Expr, Expr]:
        """The two filters' sums, from a loop's totals."""
        return first, (second - first) >> 8 if self.merged else second

    def add_products(self, b: Builder, totals: list[Var], x: Expr, word: Expr) -> None:
        x, word = b.let("x", x), b.let("w", word)
        for total, w in zip(
            totals, (even_bytes(word), word if self.merged else odd_bytes(word)), strict=True
        ):
            b.assign(total, total + low_half(x) * low_half(w) + high_half(x) * high_half(w))

    def unpack(self, word: str) -> list[str]:
        """Leaves the first filter's weights in r12, and the second's where the word was."""
        return [f"sxtb16 r12, {word}", *([] if self.merged else [f"sxtb16 {word}, {word}, ror #8"])]


@dataclass(frozen=True)
class Unrolled:
    """A loop of any count with no code for a remainder: its first turn is entered part of the way down."""

    step: list[str]  # each instruction takes four bytes
    times: int  # a power of two

    def prepare(self, count: str, entry: str, spare: str) -> list[str]:
        """Turns a count of steps into one of turns, for lr, and finds the address to enter at.

        Jump there with MOV where branch targets are checked: BX and LDR would demand a landing pad.
        """
        return [
            f"rsb {spare}, {count}, #0",
            f"and {spare}, {spare}, #{self.times - 1}",
            f"add {count}, {count}, {spare}",
            f"lsr {count}, {count}, #{self.times.bit_length() - 1}",
            f"mov {entry}, #{4 * len(self.step)}",
            f"mul {spare}, {entry}, {spare}",
            f"adr.w {entry}, 2f",
            f"add {entry}, {entry}, {spare}",
            f"orr {entry}, {entry}, #1",  # stay in Thumb state
        ]

    @property
    def loop(self) -> list[Line]:
        return ["2:", Repeated(self.times, self.step), "subs lr, lr, #1", "bne 2b"]
