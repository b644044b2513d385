from dataclasses import dataclass


@dataclass(frozen=True)
class StackBound:
    optimized: int
    any_level: int


def stack_bound(compiled):
    return StackBound(6400, 90000)
