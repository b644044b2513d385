"""Four int8, or two int16, in a word."""

from functools import reduce

from midge.dtypes import INT8, INT32, UINT8, UINT16, UINT32
from midge.ir import Builder, Expr, Pointer
from midge.steps import View
from midge.targets.arm import even_bytes, odd_bytes


def rows_are_word_aligned(view: View) -> bool:
    """Whether each run along the last axis starts a whole number of words into the buffer."""
    return all(elements * view.dtype.size % 4 == 0 for elements in (view.offset, view.shape[-1]))


def load_word(pointer: Pointer) -> Expr:
    """From any alignment. Compilers make one load of this, where the build allows it."""
    part = UINT8 if pointer.memory.dtype is INT8 else UINT16
    parts = (pointer[index].to(part).to(UINT32) << part.bits * index for index in range(4 // part.size))
    return reduce(lambda word, part: word | part, parts).to(INT32)


def store_word(b: Builder, pointer: Pointer, word: Expr) -> None:
    """Four bytes, likewise."""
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
