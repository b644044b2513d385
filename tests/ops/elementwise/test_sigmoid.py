from tests.support import oracles
from tests.support.elementwise import on_every_value
from tests.support.harness import every_case


def rows(inputs, logistic, tanh):
    return [(kind, x, y, {}) for x in inputs for kind, y in (("LOGISTIC", logistic), ("TANH", tanh))]


INT8_INPUTS = [(0.047, 3), (0.0625, 0), (0.11, -128), (0.3, 127), (1e-3, -20), (1e-7, 0), (3.7, 9), (9, 0)]
# TFLM takes the second for a power of two, and the third for one only in TANH.
INT16_SCALES = [2**-12, 2**-12 * 1.0005, 2**-11, 2**-13, 3.1e-4, 1.7e-5, 0.021, 5.3, 16 / 3, 6, 977.3]
Q15 = (2**-15, 0)

CASES = [
    on_every_value("sigmoids", "int8", rows(INT8_INPUTS, (1 / 256, -128), (1 / 128, 0))),
    on_every_value("sigmoids", "int16", rows([(scale, 0) for scale in INT16_SCALES], Q15, Q15)),
    on_every_value(
        "sigmoids", "uint8", rows([(0.047, 131), (0.11, 0)], (1 / 256, 0), (1 / 128, 128)), oracles.litert
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
