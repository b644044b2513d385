"""The steps of Fourier transforms along the last axis, for each of some rows.

A real transform of 2n samples is a complex one of n points, and a pass that untangles its result or
tangles its input. Every pass works in place in the output, so there is no scratch memory.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32, INDEX, DType
from midge.fixedpoint import fourier
from midge.fixedpoint.fourier import Complex
from midge.ir import Builder, Expr, Pointer, const, setting, table
from midge.steps import Block, Routine, View, fill

MAX_LENGTH = 2**17  # the place of a point fits 16 bits


class ComplexFft:
    """The tables and the passes for one number of points. `direction` is the sign of the exponent."""

    def __init__(self, points: int, rows: int, dtype: DType, direction: int) -> None:
        radices = fourier.radices(points)
        assert radices
        self._direction = direction
        self.points, self._radices, self._rows = points, radices, setting("rows", rows)
        self.places = fourier.places(radices)  # where each point must lie before the passes
        self._circle = fourier.unit_circle(
            (direction * 2 * math.pi * i / points for i in range(points)), dtype
        )

    @contextmanager
    def rows(self, b: Builder, *arrays: tuple[Pointer, int]) -> Iterator[list[Pointer]]:
        """Loops over the rows of some arrays, each of which is given with the length of its rows."""
        with b.loop("row", self._rows) as row:
            yield [
                b.point(f"{array.memory.name}_row", array + row * setting("row_length", length))
                for array, length in arrays
            ]

    def passes(self, data: View) -> Block:
        largest = max(self._radices)  # no pass goes further round than (radix - 1) / radix
        twiddles = View.of("twiddles", self._circle[: self.points * (largest - 1) // largest])
        return [
            self._pass(data, twiddles, radix, math.prod(self._radices[index + 1 :]))
            for index, radix in reversed(list(enumerate(self._radices)))
        ]

    def _pass(self, view: View, twiddles: View, radix: int, done: int) -> Routine:
        """Joins `radix` transforms of `done` points each into one, for each such group."""
        count, roots = self.points // (radix * done), self._circle[:: self.points // radix]
        span, groups = setting("span", done), setting("groups", count)

        def along_spans(b: Builder, row: Pointer, twiddles: Pointer, lanes: int) -> None:
            with b.loop("k", span, step=lanes) as k:
                turns = [turn(b, twiddles, j, k, lanes) for j in range(1, radix)]
                with b.loop("group", groups) as group:
                    at = b.point("at", row + 2 * (group * radix * span + k))
                    x = [Complex.load(b, f"x{j}", at, j * span, lanes) for j in range(radix)]
                    for j, point in enumerate(fourier.butterfly(b, x, turns, roots)):
                        point.store(b, at, j * span)

        def across_groups(b: Builder, row: Pointer, twiddles: Pointer, lanes: int) -> None:
            """For spans shorter than a vector: sort the points of several groups by their role, and back."""
            turns = [turn(b, twiddles, j, 0, lanes) for j in range(1, radix)]
            roles = np.arange(radix * lanes).reshape(-1, radix, done).swapaxes(0, 1).reshape(radix, lanes)
            with b.loop("start", self.points, step=radix * lanes) as start:
                block = Complex.load(b, "block", row, start, radix * lanes)
                y = fourier.butterfly(b, [block.picked(role) for role in roles], turns, roots)
                while len(y) > 1:
                    y = list(map(Complex.followed_by, y[::2], y[1::2]))
                y[0].picked(np.argsort(roles, axis=None)).store(b, row, start)

        def turn(b: Builder, twiddles: Pointer, j: int, k: Expr | int, lanes: int) -> Complex:
            if lanes == 1:
                return Complex.load(b, f"turn{j}", twiddles, j * k * groups)
            adjacent = self._circle[j * count * (np.arange(max(done, lanes)) % done)]
            return Complex.load(b, f"turn{j}", table("turns", adjacent), k, lanes)

        def body(b: Builder, data: Pointer, twiddles: Pointer, lanes: int = 1) -> None:
            with self.rows(b, (data, view.shape[-1])) as (row,):
                (along_spans if lanes <= done else across_groups)(b, row, twiddles, lanes)

        facts = {"radix": radix, "span": done, "groups": count, "direction": self._direction}
        return replace(self.in_place(f"fft_radix{radix}", body, view, twiddles), facts=facts)

    def in_place(self, name: str, body: Callable[..., None], data: View, twiddles: View) -> Routine:
        lanes = max(self.points // 4, 1) if self.points.bit_count() == 1 else 1
        return Routine(name, body, {"twiddles": twiddles}, {}, {"data": data}, max_lanes=lanes)


class RealFft(ComplexFft):
    """A spectrum is a pair of numbers for each of `length / 2 + 1` bins."""

    def __init__(self, length: int, rows: int, dtype: DType, direction: int) -> None:
        super().__init__(length // 2, rows, dtype, direction)
        self.length = length
        self._places = View.of("places", self.places.astype(np.uint16))
        angles = (direction * math.pi * (k / self.points + 0.5) for k in range(1, self.points // 2 + 1))
        self._mirror_twiddles = View.of("mirror_twiddles", fourier.unit_circle(angles, dtype))

    def forward(self, source: View, output: View) -> Block:
        """Rows shorter than the length are padded with zeros."""
        points, given = setting("points", self.points), setting("given", source.shape[-1])

        def scatter(b: Builder, output: Pointer, input: Pointer, places: Pointer) -> None:
            with self.rows(b, (output, self.length + 2), (input, source.shape[-1])) as (bins, signal):
                with b.loop("i", given >> 1) as i:
                    Complex.load(b, "pair", signal, i).store(b, bins, b.let("place", places[i].to(INDEX)))
                if source.shape[-1] % 2:
                    b.store(bins + 2 * places[given >> 1].to(INDEX), signal[given - 1])

        def ends(b: Builder, data: Pointer) -> None:
            with self.rows(b, (data, self.length + 2)) as (bins,):
                first = Complex.load(b, "first", bins, 0).shrunk(2).named(b, "first")
                Complex(first.re + first.im, const(0, source.dtype)).store(b, bins, 0)
                b.store(bins + 2 * points, first.re - first.im)

        def untangle(b: Builder, data: Pointer, twiddles: Pointer, lanes: int = 1) -> None:
            with (
                self.rows(b, (data, self.length + 2)) as (bins,),
                b.loop("k", (points >> 1) + 1, 1, lanes) as k,
            ):
                mirror = points - k - (lanes - 1)
                low, high = (
                    Complex.load(b, "x", bins, k, lanes),
                    Complex.load(b, "y", bins, mirror, lanes),
                )
                turn = Complex.load(b, "turn", twiddles, k - 1, lanes)
                low, high = fourier.untangled(b, low, high.reversed(), turn)
                low.store(b, bins, k)
                high.reversed().store(b, bins, mirror)

        return [
            fill(output, 0),
            Routine(
                "rfft_scatter", scatter, {"input": source, "places": self._places}, {}, {"output": output}
            ),
            *self.passes(output),
            Routine("rfft_ends", ends, {}, {}, {"data": output}),
            self.in_place("rfft_untangle", untangle, output, self._mirror_twiddles),
        ]

    def inverse(self, source: View, output: View) -> Block:
        points = setting("points", self.points)

        def tangle(b: Builder, output: Pointer, input: Pointer, places: Pointer, twiddles: Pointer) -> None:
            with self.rows(b, (output, self.length), (input, self.length + 2)) as (signal, bins):
                Complex(bins[0] + bins[2 * points], bins[0] - bins[2 * points]).shrunk(2).store(b, signal, 0)
                with b.loop("k", (points >> 1) + 1, 1) as k:
                    low, high = Complex.load(b, "x", bins, k), Complex.load(b, "y", bins, points - k)
                    low, high = fourier.tangled(b, low, high, Complex.load(b, "turn", twiddles, k - 1))
                    low.store(b, signal, b.let("place", places[k].to(INDEX)))
                    high.store(b, signal, b.let("place", places[points - k].to(INDEX)))

        def divide(b: Builder, data: Pointer) -> None:
            with b.loop("i", setting("count", output.size)) as i:
                b.store(data + i, data[i] / setting("length", self.length, FLOAT32))

        inputs = {"input": source, "places": self._places, "twiddles": self._mirror_twiddles}
        steps = [Routine("irfft_tangle", tangle, inputs, {"output": output}), *self.passes(output)]
        return (
            [*steps, Routine("irfft_divide", divide, {}, {}, {"data": output})]
            if source.dtype is FLOAT32
            else steps
        )
