"""The calls of a long model as a table, which one loop walks. As code they would take LLVM quadratic time.

Each call is the number of its kernel, and then for each argument the word of the frame that it counts from
and its offset in bytes. All are int64.
"""

from collections.abc import Iterator, Mapping

from midge.ir import statements as s
from midge.ir.expr import Const

REGIONS = ("scratch", "state", "constants")  # the first words of a frame


def parallel_loop(function: s.Function) -> s.For | None:
    return next((each for each in function.body if isinstance(each, s.For) and each.is_parallel), None)


def only_calls(statement: s.Statement) -> bool:
    if isinstance(statement, s.OpBlock):
        return not statement.polls and all(map(only_calls, statement.body))
    if not isinstance(statement, s.Call) or parallel_loop(statement.function):
        return False
    return all(isinstance(argument.offset, Const) for argument in statement.arguments)


def table_walker(kernels: Mapping[str, int]) -> str:
    """`kernels` has the count of each one's arguments, in the order of their numbers."""
    cases = " ".join(f"i64 {number}, label %kernel{number}" for number in range(len(kernels)))
    calls = (line for number, each in enumerate(kernels.items()) for line in _case(number, *each))
    return "\n".join(
        [
            "define internal void @driver.calls(ptr %frame, ptr %first) noinline nounwind {",
            "%next = alloca ptr",
            "store ptr %first, ptr %next",
            "br label %pick",
            "pick:",
            "%call = load ptr, ptr %next",
            "%number = load i64, ptr %call",
            f"switch i64 %number, label %done [{cases}]",
            *calls,
            "done:",
            "ret void",
            "}",
        ]
    )


def _case(number: int, kernel: str, count: int) -> Iterator[str]:
    yield f"kernel{number}:"
    names = [f"%argument{number}.{index}" for index in range(count)]
    for index, name in enumerate(names):
        for word, field in enumerate(("region", "offset"), 1 + 2 * index):
            yield f"{name}.at.{field} = getelementptr i64, ptr %call, i64 {word}"
            yield f"{name}.{field} = load i64, ptr {name}.at.{field}"
        yield f"{name}.at.base = getelementptr ptr, ptr %frame, i64 {name}.region"
        yield f"{name}.base = load ptr, ptr {name}.at.base"
        yield f"{name} = getelementptr i8, ptr {name}.base, i64 {name}.offset"
    yield f"call void @{kernel}({', '.join(f'ptr {name}' for name in names)})"
    yield f"%after{number} = getelementptr i64, ptr %call, i64 {1 + 2 * count}"
    yield f"store ptr %after{number}, ptr %next"
    yield "br label %pick"
