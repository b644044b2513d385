from functools import lru_cache

import numpy as np
import pytest

import midge
from midge.export.emulation import BOARDS, DeviceFault, Emulator, Extras
from midge.export.generate import generate
from midge.export.vendor import VendorKernel
from tests.support import corpus, needs, oracles
from tests.support.devices import every_core, every_device, need_tools
from tests.support.engines import prepared
from tests.support.harness import assert_same_runs
from tests.support.networks import network_case

NETWORKS = [
    *(network_case(seed) for seed in range(100, 104)),
    *(network_case(seed, every_tensor=False) for seed in range(104, 107)),
    network_case(107, "int16"),
    network_case(1, "float32"),
]
INPUTS = [np.arange(16, dtype=np.int32)]


@lru_cache
def judged(name):
    model, runs = (
        needs.headline(name).read_bytes(),
        corpus.inputs_for(f"models/mlperf-tiny/{name}.tflite")[:7],
    )
    return model, runs, oracles.tflm(model, runs)


@pytest.mark.parametrize("name", needs.HEADLINE_MODELS)
@every_device
def test_a_headline_model_equals_tflm(name, engine):
    model, runs, expected = judged(name)
    assert_same_runs(engine(model, runs), expected)


@pytest.mark.parametrize("case", NETWORKS, ids=lambda case: case.name)
@every_device
def test_a_random_network_equals_tflm(case, engine):
    case.check(engine)


def running(code, target, *, keep_input=False, size=16, **options):
    """An emulator for a model whose only layer is this C."""
    b = midge.GraphBuilder()
    x = b.input((size,), "int32")
    kernel = VendorKernel("ADD", lambda op: f"(void)input0; (void)output0; {code}")
    program = prepared(b.build(b.op("ADD", [x, x])))
    export = generate(program, target=need_tools(target), vendor=[kernel], keep_input=keep_input)
    return Emulator.of(export, **options)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("((volatile int32_t *)output0)[40] = 1;", "past the end"),
        ("((volatile int32_t *)output0)[-40] = 1;", "before the start"),
        ("((volatile int32_t *)input0)[3] = 77;", "changed an input"),
        ("__builtin_trap();", "crashed"),
        ("for (;;) {}", "did not finish in 1 s"),
    ],
)
def test_the_harness_reports_a_fault(code, cause):
    with (
        running(code, "c99", keep_input=True, timeout=1 if "finish" in cause else None) as emulator,
        pytest.raises(DeviceFault, match=cause),
    ):
        emulator.run([INPUTS])


@every_core
def test_a_cpu_fault_is_reported(core):
    illegal = {"arm": "udf 0", "riscv64": "unimp", "xtensa": "ill"}[
        BOARDS[core].compiler.program.split("-")[0]
    ]
    with (
        running(f'__asm__ volatile("{illegal}");', core) as emulator,
        pytest.raises(DeviceFault, match="CPU fault"),
    ):
        emulator.run([INPUTS])


@pytest.mark.emulated
@pytest.mark.parametrize("core", ["cortex-m0", "xtensa"])
def test_an_unaligned_load_faults_as_on_the_real_core(core):
    code = "const void *volatile odd = (const char *)input0 + 1; output0[0] = *(const int32_t *)odd;"
    with running(code, core) as emulator, pytest.raises(DeviceFault, match="CPU fault"):
        emulator.run([INPUTS])


@every_core
def test_the_stack_is_measured(core):
    code = "volatile char deep[3000]; for (int i = 0; i < 3000; i++) deep[i] = 0; (void)deep;"
    with running(code, core) as emulator:
        assert 3000 <= emulator.run([INPUTS]).stack_bytes <= 3100


SPIN = "void midge_spin(uint32_t); midge_spin((uint32_t)input0[0]);"  # two instructions a turn


@every_core
def test_instructions_are_counted_exactly(core):
    with running(SPIN, core) as emulator:
        (short,), (long,) = (emulator.count_instructions([INPUTS[0] + turns]) for turns in (10, 5_000_010))
    assert long - short == 10_000_000
    assert 20 <= short <= 40


@pytest.mark.emulated
def test_a_count_survives_the_clock_wrapping():
    with running(SPIN, "xtensa") as emulator:
        (count,) = emulator.count_instructions([INPUTS[0] + 250_000_000])
    assert 0 <= count - 500_000_000 <= 20


@every_core
def test_sizes_have_what_the_model_pulls_in_and_no_more(core, tmp_path):
    source = tmp_path / "tables.c"
    source.write_text("const char used[5000] = {1}, unused[7000] = {1}; char written[64];")
    lookup = "extern const char used[]; extern char written[]; written[0] = used[input0[0]];"
    division = "output0[0] = (int32_t)(((int64_t)input0[0] << 20) / input0[1]);"
    sizes = []
    for code in (lookup, lookup + division):
        with running(code, core, extras=Extras([source])) as emulator:
            sizes.append(emulator.sizes())
    assert 5000 <= sizes[0].constants < 5100
    assert sizes[0].writable == 64
    assert sizes[0].code < 400
    assert sizes[1].code > sizes[0].code + 200


@pytest.mark.emulated
def test_a_model_too_large_for_the_board_is_refused():
    with (
        running("", "cortex-m4", size=2 << 20) as emulator,
        pytest.raises(midge.InputError, match="does not fit"),
    ):
        emulator.run([])


def test_a_missing_tool_comes_with_its_install_command(monkeypatch, tmp_path):
    export = generate(prepared(network_case(0).model()), target="rv32imc")
    monkeypatch.setenv("PATH", str(tmp_path))
    command = "apt-get install gcc-riscv64-unknown-elf qemu-system-misc"
    with pytest.raises(midge.InputError, match=command), Emulator.of(export):
        pass


# Each line is C's expression and NumPy's, for the routines that the harness supplies on Xtensa.
ARITHMETIC = {
    **{
        (ctype, f"a {sign} b"): function
        for ctype in ("float", "double")
        for sign, function in zip("+-*/", (np.add, np.subtract, np.multiply, np.divide), strict=True)
    },
    ("double", "(float)a"): lambda a, b: a.astype(np.float32).astype(np.float64),
    ("int32_t", "(int32_t)((float)a / 4)"): lambda a, b: (a.astype(np.float32) / 4).astype(np.int32),
    ("int32_t", "(int32_t)((double)a / 3)"): lambda a, b: (a / 3).astype(np.int32),
    ("uint32_t", "(uint32_t)((float)a * 0.75f)"): lambda a, b: (a.astype(np.float32) * 0.75).astype(
        np.uint32
    ),
    ("uint32_t", "(uint32_t)((double)a * 0.9)"): lambda a, b: (a * 0.9).astype(np.uint32),
    ("uint64_t", "a * b"): np.multiply,
    **{(ctype, "a / (b | 2)"): lambda a, b: a // (b | 2) for ctype in ("uint32_t", "uint64_t")},
    **{(ctype, "a % (b | 2)"): lambda a, b: a % (b | 2) for ctype in ("uint32_t", "uint64_t")},
    **{
        (ctype, "a / (b | 2)"): lambda a, b: (a - np.fmod(a, b | 2)) // (b | 2)
        for ctype in ("int32_t", "int64_t")
    },
}


def awkward_pairs(dtype, rng, count=20_000):
    """Any bits; neighbours, which cancel; few bits, which tie; and all pairs of special values."""
    unsigned = np.dtype(f"u{dtype.itemsize}")
    a, b = rng.integers(0, np.iinfo(unsigned).max, (2, 4, count), unsigned)
    shifts = rng.integers(0, 8 * dtype.itemsize, (4, count), unsigned)
    b[1] = a[1] ^ (b[1] >> shifts[0])
    a[2], b[2] = a[2] >> shifts[0] << shifts[0], (a[2] ^ (b[2] >> 6)) >> shifts[1] << shifts[1]
    a[3], b[3] = a[3] >> shifts[2], b[3] >> shifts[3]
    special = np.array([0, 1, 2, 3], dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        special = np.array(
            [0, 0.5, 1, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal], dtype
        )
    grid = np.meshgrid(*[np.concatenate([special, -special])] * 2)
    return [
        np.concatenate([bits.ravel().view(dtype), more.ravel()])
        for bits, more in zip((a, b), grid, strict=True)
    ]


@pytest.mark.emulated
@pytest.mark.parametrize(("ctype", "expression"), ARITHMETIC)
def test_the_arithmetic_supplied_for_xtensa_is_exact(ctype, expression):
    dtype = np.dtype({"float": "float32", "double": "float64"}.get(ctype, ctype.removesuffix("_t")))
    a, b = awkward_pairs(dtype, np.random.default_rng(0))
    given = np.concatenate([a, b]).view(np.int32)
    code = f"""for (int32_t i = 0; i < {a.size}; i++) {{
        const {ctype} *values = (const {ctype} *)(const void *)input0;
        const {ctype} a = values[i], b = values[i + {a.size}];
        (void)b;
        (({ctype} *)(void *)output0)[i] = {expression};
    }}"""
    with running(code, "xtensa", size=given.size) as emulator:
        ((output,),) = emulator.run([[given]]).outputs
    with np.errstate(all="ignore"):
        expected = ARITHMETIC[ctype, expression](a, b)
    actual, is_number = output.view(dtype)[: a.size], expected == expected
    np.testing.assert_array_equal(actual, expected)
    assert actual[is_number].tobytes() == expected[is_number].tobytes()  # the signs of zeros too
