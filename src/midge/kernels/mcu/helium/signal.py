"""The int16 FFT, on vectors of four complex numbers, with the arithmetic of `fixedpoint.fourier`.

Each routine's own body is the twin of its assembly.
"""

import zlib

from midge.dtypes import INT16
from midge.ir import Builder, Memory, Pointer
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import HELIUM, load_constant
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.dsp.signal import in_words, takes
from midge.steps import Routine

_VECTOR = 16


def fft_pass(step: Routine, target: Target) -> Kernel | None:
    """r1 twiddles, r2 the next place in a span, r3 r5 steps, r4 the points at hand, r6 the factor, r7 groups.

    q0-q3 points, q4 a spare, q5-q7 twiddles
    """
    if not takes(step, "fft_radix2", "fft_radix4"):
        return None
    radix, span, groups = (step.facts[name] for name in ("radix", "span", "groups"))
    if (span if span > 1 else groups) % 4:
        raise Declined("its butterflies do not come in fours")
    points = [f"q{j}" for j in range(radix)]
    shrink = [f"vqrdmulh.s16 {point}, {point}, r6" for point in points]
    lines = [
        *load_constant("r6", INT16.max // radix),
        *load_constant("r7", groups if span > 1 else groups // 4),
    ]
    if span == 1:  # the only twiddle is so near to 1 that it changes no shrunk point
        listed = f"{{{', '.join(points)}}}"
        loads, stores = ([f"{op}{radix}{j}.32 {listed}, [r4]" for j in range(radix)] for op in ("vld", "vst"))
        joins, results = _butterfly(points, "q4", step.facts["direction"])
        moves = [f"vmov {to}, {result}" for to, result in zip(points, results, strict=True) if to != result]
        lines += ["mov r4, r0", "dls lr, r7", "2:", *loads, *shrink, *joins, *moves, *stores[:-1]]
        return _kernel(step, [*lines, f"{stores[-1]}!", "le lr, 2b"])

    # The first of four points is at r4, and the others are reached from there by r3.
    addresses = ["r4", "r8", "r9", "r12"][:radix]
    body, spare = [], "q4"
    for j, (point, address) in enumerate(zip(points, addresses, strict=True)):
        body += [f"add {address}, {addresses[j - 1]}, r3"] * (j > 0)
        point = spare if j else point
        body += [f"vldrh.16 {point}, [{address}]", f"vqrdmulh.s16 {point}, {point}, r6"]
        body += [f"{op}.s16 q{j}, {spare}, q{4 + j}" for op in ("vqrdmlsdh", "vqrdmladhx")] * (j > 0)
    joins, results = _butterfly(points, spare, step.facts["direction"])
    stores = [f"vstrh.16 {point}, [{address}]" for point, address in zip(results, addresses, strict=True)]
    lines += [*load_constant("r3", 4 * span), *load_constant("r5", 4 * span * radix), "mov r2, #0"]
    lines += ["2: add r4, r0, r2, lsl #2", "vidup.u32 q4, r2, #1", "vmul.i32 q4, q4, r7", "vmov q0, q4"]
    for j in range(1, radix):
        lines += [*["vadd.i32 q0, q0, q4"] * (j > 1), f"vldrw.u32 q{4 + j}, [r1, q0, uxtw #2]"]
    lines += ["dls lr, r7", "3:", *body, *joins, *stores, "add r4, r4, r5", "le lr, 3b"]
    return _kernel(step, [*lines, "cmp r3, r2, lsl #2", "bne 2b"])


def _butterfly(x: list[str], spare: str, direction: int) -> tuple[list[str], list[str]]:
    """Its instructions, and the registers of its results."""

    def sum_and_gap(total: str, a: str, b: str) -> list[str]:
        """The gap takes the place of `b`, and `a` is left free."""
        return [f"vadd.i16 {total}, {a}, {b}", f"vsub.i16 {b}, {a}, {b}"]

    if len(x) == 2:
        return sum_and_gap(spare, *x), [spare, x[1]]
    second, fourth = (90, 270)[::direction]
    return [
        *sum_and_gap(spare, x[0], x[2]),
        *sum_and_gap(x[0], x[1], x[3]),
        f"vcadd.i16 {x[1]}, {x[2]}, {x[3]}, #{second}",
        f"vcadd.i16 {x[3]}, {x[2]}, {x[3]}, #{fourth}",
        f"vsub.i16 {x[2]}, {spare}, {x[0]}",
        f"vadd.i16 {x[0]}, {spare}, {x[0]}",
    ], x


def rfft_scatter(step: Routine, target: Target) -> Kernel | None:
    """r1 input, r2 places, r3 the next place."""
    if not takes(step, "rfft_scatter") or (given := step.views["input"].shape[-1]) % 8 or not given:
        return None
    lines = [
        *load_constant("r3", given // 8),
        "dls lr, r3",
        "mov r3, r2",
        f"2: vldrh.16 q0, [r1], #{_VECTOR}",
    ]
    return _kernel(step, [*lines, "vldrh.u32 q1, [r3], #8", "vstrw.32 q0, [r0, q1, uxtw #2]", "le lr, 2b"])


def rfft_untangle(step: Routine, target: Target) -> Kernel | None:
    """r2 low bins, r3 twiddles, r6 the factor, r7 four. q6 what conjugates, q7 the places of the high bins.

    The product with a twiddle is taken in 32 bits, since it must wrap and not saturate.
    """
    if not takes(step, "rfft_untangle") or (points := step.views["data"].shape[-1] // 2 - 1) % 8:
        return None
    lines = [
        *(*load_constant("r6", INT16.max // 2), *load_constant("r2", 0xFFFF_0001), "vdup.32 q6, r2"),
        *(*load_constant("r2", points - 1), "vddup.u32 q7, r2, #1", "mov r7, #4"),
        *(*load_constant("r2", points // 8), "dls lr, r2", "add r2, r0, #4", "mov r3, r1"),
        *("2: vldrw.u32 q1, [r0, q7, uxtw #2]", "vmul.i16 q1, q1, q6", "vldrh.16 q0, [r2]"),
        *("vqrdmulh.s16 q1, q1, r6", f"vldrh.16 q3, [r3], #{_VECTOR}", "vqrdmulh.s16 q0, q0, r6"),
        *(
            "vsub.i16 q2, q0, q1",
            "vmullb.s16 q4, q2, q3",
            "vadd.i16 q0, q0, q1",
        ),  # the gap, and the even part
        *("vmullt.s16 q5, q2, q3", "vrev32.16 q3, q3", "vmullb.s16 q1, q2, q3", "vsub.i32 q4, q4, q5"),
        *(
            "vmullt.s16 q5, q2, q3",
            "vadd.i32 q5, q5, q1",
            "vrshrnb.i32 q1, q4, #15",
            "vrshrnt.i32 q1, q5, #15",
        ),
        *("vhadd.s16 q2, q0, q1", f"vstrh.16 q2, [r2], #{_VECTOR}"),
        *("vhsub.s16 q2, q0, q1", "vhsub.s16 q3, q1, q0", "vmovnb.i32 q3, q2"),
        *("vstrw.32 q3, [r0, q7, uxtw #2]", "vsub.i32 q7, q7, r7", "le lr, 2b"),
    ]
    return _kernel(step, lines)


def _kernel(step: Routine, row_lines: list[str]) -> Kernel:
    """The views come in r0 onwards. The lines run for each row of the first, with r10 and r11 left alone."""
    data = next(iter(step.views.values()))
    lines = ["push {r4-r11, lr}", "vpush {d8-d15}", *load_constant("r10", data.size // data.shape[-1])]
    lines += [*load_constant("r11", 2 * data.shape[-1]), "1:", *row_lines]
    lines += ["add r0, r0, r11", "subs r10, r10, #1", "bne 1b", "vpop {d8-d15}", "pop {r4-r11, pc}"]
    memories = [Memory(name, view.dtype, name not in step.inputs) for name, view in step.views.items()]
    twin, k = Builder(), KernelBuilder(step.name)
    step.body(twin, **{memory.name: Pointer.at(memory) for memory in memories})
    name = f"{step.name}_{zlib.crc32(repr(lines).encode()):08x}"
    subroutine = Subroutine(name, "Four points at a time.", memories, twin.body, Assembly(HELIUM, lines, 100))
    views = step.views.items()
    k.call(subroutine, *((k.read if name in step.inputs else k.write)(name, view) for name, view in views))
    return in_words(k, data)
