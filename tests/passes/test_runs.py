from midge.kernels.cpu.vector.elementwise import map_axes
from midge.passes import lengthen_runs
from tests.support import layers
from tests.support.engines import prepared
from tests.support.harness import Case, every_case


def with_constant(shape, constant_shape):
    def build(b, rng):
        constant = b.constant(
            rng.integers(-128, 128, constant_shape), "int8", layers.quantization(rng, "int8")
        )
        return layers.binary(b, rng, "SUB", layers.feed(b, rng, shape), constant)

    return Case(f"{shape}-{constant_shape}", build)


RUNS = {
    ((2, 5, 30, 3), (3,)): 90,
    ((2, 3, 4, 3), (3, 1, 3)): 72,
    ((2, 5, 30, 3), (5, 1, 3)): 3,
    ((6000, 3), (3,)): 3,
}
CASES = [with_constant(*shapes) for shapes in RUNS]


@every_case(CASES)
def test_a_repeated_constant_equals_tflm(case, engine):
    case.check(engine)


def test_a_run_is_lengthened_where_the_constant_stays_small():
    bodies = (lengthen_runs(prepared(case.model())).body for case in CASES)
    assert [map_axes(step)[1].extent for (step,) in bodies] == list(RUNS.values())
