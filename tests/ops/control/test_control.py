import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support import layers, oracles
from tests.support.control import accumulate, assign, branch, call_once, handle, initializer, loop, read
from tests.support.harness import Case, every_case


def through_everything(b, rng):
    """CONV_2D, ADD and a variable inside a WHILE, and then SOFTMAX."""
    scale = Quantization(0.05, -3)

    def step(body, x):
        mixed = body.op("ADD", [layers.conv(body, rng, x, 4), read(body, "memory", x)], quantization=scale)
        assign(body, "memory", mixed)
        return [mixed]

    (result,) = loop(b, [b.input((1, 5, 6, 4), "int8", scale)], 3, step)
    return [result, layers.softmax(b, result)]


def swaps(turns):
    def build(b, rng):
        return loop(b, [b.input((3,)), b.input((3,))], turns, lambda body, x, y: [y, x])

    return Case(f"swaps-{turns}-times", build)


def ignores_an_input(b, rng):
    x, y = b.input((4,)), b.input((4,))
    first, second = loop(b, [x, y], 4, lambda body, a, _: [body.op("ADD", [a, a]), body.op("MUL", [a, a])])
    return [first, b.op("ADD", [second, y])]


def nested(b, rng):
    def outer(body, x, y):
        inner, _ = loop(body, [x, y], 2, lambda innermost, a, c: [innermost.op("ADD", [a, c]), c])
        return [body.op("MUL", [inner, y]), y]

    return loop(b, [b.input((70,)), b.input((70,))], 3, outer)


def delay(dtype, quantization):
    """Gives the input of the run before. The first run reads a variable that was never written."""

    def build(b, rng):
        x = b.input((2, 3), dtype, quantization)
        before = read(b, "last", x)
        assign(b, "last", x)
        return before

    return Case(f"delay-{dtype}", build, exact=True)


def every_path(conditions, *shapes):
    """Each setting of the conditions, twice over, with other floats each time."""

    def inputs(rng):
        settings = 2 * list(np.ndindex(*[2] * conditions))
        return [
            [
                *(np.array([bit], bool) for bit in bits),
                *(rng.normal(size=s).astype(np.float32) for s in shapes),
            ]
            for bits in settings
        ]

    return inputs


def flag(b):
    return b.input((1,), "bool")


def doubled(b, x):
    return b.op("ADD", [x, x])


def branch_returns_its_input(b, rng):
    condition, x = flag(b), doubled(b, b.input((40,)))
    (y,) = branch(b, condition, [x], lambda _, a: [a], lambda inner, a: [inner.op("MUL", [a, a])])
    return [b.op("ADD", [doubled(b, y), x]), y]


def branches_swap_repeat_and_give_constants(b, rng):
    return branch(
        b,
        flag(b),
        [b.input((5,)), b.input((5,))],
        lambda inner, x, y: [y, x, inner.constant(np.arange(5, dtype=np.float32))],
        lambda inner, x, y: [*[inner.op("MUL", [x, y])] * 2, y],
    )


def nested_branches(b, rng):
    def then(inner, condition, x):
        return branch(inner, condition, [doubled(inner, x)], lambda c, a: [doubled(c, a)], lambda _, a: [a])

    def otherwise(inner, _, x):
        return loop(inner, [x], 2, lambda body, a: [body.op("MUL", [a, a])])

    return branch(b, flag(b), [flag(b), b.input((9,))], then, otherwise)


def branch_in_a_loop(b, rng):
    def step(body, x):
        is_small = body.op("LESS", [body.op("SUM", [x, [0]]), 1.0], dtype="bool")
        return branch(
            body, is_small, [x], lambda c, a: [c.op("MUL", [a, a])], lambda c, a: [c.op("ADD", [a, -1.0])]
        )

    return loop(b, [b.input((3,))], 5, step)


def one_subgraph_called_twice(b, rng):
    first, second, x, inner = flag(b), flag(b), b.input((6,)), b.subgraph()
    index = inner.finish(inner.op("MUL", [doubled(inner, inner.input((6,))), 1.5]))
    for condition in (first, second):
        b.add_op(
            "IF", [condition, x], [x := b.tensor((6,))], then_subgraph_index=index, else_subgraph_index=index
        )
    return x


def quantized_branches(dtype):
    def build(b, rng):
        scale = Quantization(0.05, -3 * (dtype == "int8"))
        x, condition = b.input((2, 7), dtype, scale), flag(b)
        return branch(b, condition, [x], lambda c, a: [doubled(c, a)], lambda c, a: [c.op("MUL", [a, a])])

    return Case(f"if-{dtype}", build)


def branch_is_given_a_handle(b, rng):
    call_once(b, initializer(b, total=np.float32([1, 2, 3])))
    condition, x = flag(b), b.input((3,))
    values = [handle(b, "total"), x]
    (y,) = branch(
        b, condition, values, lambda c, h, a: [accumulate(c, h, a)], lambda c, h, a: [read(c, h, a)]
    )
    return [y, read(b, "total", x)]


def initialized(name, first, quantization=None):
    def build(b, rng):
        call_once(b, initializer(b, quantization, total=first))
        return accumulate(b, "total", b.input(first.shape, first.dtype, quantization))

    return Case(f"call-once-{name}", build)


def call_once_after_a_read(b, rng):
    x = b.input((2,))
    before = read(b, "total", x)
    call_once(b, initializer(b, total=np.float32([5, 6])))
    return [before, accumulate(b, "total", x)]


def call_once_in_a_branch(b, rng):
    def then(inner, x):
        call_once(inner, initializer(inner, total=np.float32([5, 6])))
        return [x]

    (x,) = branch(b, flag(b), [b.input((2,))], then, lambda _, x: [x])
    return accumulate(b, "total", x)


def composites(b, rng):
    """One within another, with a constant among its arguments and two results."""

    def call(outer, values, body):
        inner = outer.subgraph()
        results = body(inner, *(inner.input(value.shape) for value in values))
        outputs = [outer.tensor(result.shape) for result in results]
        options = {"name": "odml.example", "decomposition_subgraph_index": inner.finish(results)}
        outer.add_op("STABLEHLO_COMPOSITE", values, outputs, composite_attributes=b"\0\0\1\0$\1", **options)
        return outputs

    def rms_norm(b, x):
        return [b.op("MUL", [x, b.op("RSQRT", [b.op("MEAN", [b.op("SQUARE", [x]), [1]], keep_dims=True)])])]

    def block(b, x, gain):
        return [b.op("MUL", [*call(b, [x], rms_norm), gain]), b.op("NEG", [x])]

    return call(b, [b.input((3, 20)), b.constant(rng.normal(size=20), "float32")], block)


CASES = [
    Case("composites", composites, oracles.litert),
    Case("if-returns-its-input", branch_returns_its_input, inputs=every_path(1, 40)),
    Case("if-swaps", branches_swap_repeat_and_give_constants, inputs=every_path(1, 5, 5)),
    Case("if-nested", nested_branches, inputs=every_path(2, 9)),
    Case("if-in-a-loop", branch_in_a_loop),
    Case("if-one-subgraph-twice", one_subgraph_called_twice, inputs=every_path(2, 6)),
    Case("if-given-a-handle", branch_is_given_a_handle, inputs=every_path(1, 3)),
    *map(quantized_branches, ("int8", "int16")),
    initialized("int8", np.int8([[-7, 0, 90]]), Quantization(0.1, -128)),
    initialized("one-byte", np.int16([257, 257]), Quantization(0.1)),
    initialized("float32", np.float32([0.5, -2])),
    Case("call-once-after-a-read", call_once_after_a_read),
    Case("call-once-in-a-branch", call_once_in_a_branch, inputs=every_path(1, 2)),
    Case("through-everything", through_everything),
    *map(swaps, (0, 1, 4)),
    Case("ignores-an-input", ignores_an_input),
    Case("nested", nested),
    delay("int8", Quantization(0.1, -128)),
    delay("int16", Quantization(0.1, 3)),
    delay("float32", None),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def same(_, x):
    return [x]


def calls(**indices):
    return lambda b: b.add_op("IF", [flag(b)], [], **indices)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b: branch(b, b.input((2,), "bool"), [b.input((2,))], same, same), "needs a single bool"),
        (lambda b: branch(b, b.input((1,)), [b.input((2,))], same, same), "has float32 for its condition"),
        (lambda b: branch(b, flag(b), [b.input((2,))], lambda _, x: [x, x], same), "branches give 2 and 1"),
        (
            lambda b: branch(b, flag(b), [b.input((2,))], same, lambda c, _: [c.constant([1, 2])]),
            "changes the type or size of its value 0",
        ),
        (
            lambda b: branch(b, flag(b), [handle(b, "a")], same, lambda c, _: [handle(c, "b")]),
            "changes which variable",
        ),
        (calls(then_subgraph_index=3), "calls subgraph 3, but there are 1"),
        (calls(), "calls subgraph 0 within itself"),
        (lambda b: call_once(b, -1), "calls subgraph -1"),
        (lambda b: assign(b, b.input((1,), "int32"), 1.0), "needs a handle from VAR_HANDLE"),
        (lambda b: [assign(b, "v", 1.0), assign(b, "v", [1.0, 2.0])], "variable, which does not fit"),
    ],
)
def test_unsound_control_flow_is_refused(build, message):
    b = GraphBuilder()
    build(b)
    with pytest.raises(midge.ModelError, match=message):
        midge.load(b.build([]))


def test_a_variable_that_is_never_assigned_reads_as_zero_and_is_a_finding():
    b = GraphBuilder()
    model = midge.load(b.build(read(b, "v", b.input((2,)))))
    assert model.run([1.0, 2.0]).tolist() == [0, 0]
    assert [(each.op, each.verdict) for each in model.findings] == [("READ_VARIABLE", "aborts")]


@pytest.mark.parametrize("first", [[-128, -128], [0, 0], [-128, 5]])
def test_a_finding_says_when_tflms_reset_loses_the_first_values(first):
    model = initialized("", np.int8(first), Quantization(0.1, -128)).model()
    interpreter, results = oracles.tflm_interpreter(model), []
    for _ in range(2):
        interpreter.set_input(np.int8([-120, -110]), 0)
        interpreter.invoke()
        results.append(interpreter.get_output(0).tolist())
        interpreter.reset()
    found = [(each.op, each.verdict) for each in midge.load(model).findings]
    assert found == [("CALL_ONCE", "wrong")] * (results[0] != results[1])
