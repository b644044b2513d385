"""The formats, the accuracy and the budgets that the user asks for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real

from midge.api.recipe import Recipe
from midge.compiler import Goal
from midge.dtypes import FLOAT32, INT4, INT8, INT16, DType
from midge.errors import InputError
from midge.quantizer.search import Excess
from midge.tools.byte_counts import byte_count
from midge.tools.check import Check, check_export, require_core

ACTIVATION_TYPES = {"int8": INT8, "int16": INT16}
WEIGHT_TYPES = {"int8": INT8, "int4": INT4}
IO_TYPES = ACTIVATION_TYPES | {"float32": FLOAT32}
TASKS = ("classifier", "regression")

_MAX_LOSS, _MAX_INT4_LOSS = 1.0, 3.0  # points


@dataclass(frozen=True)
class Request:
    max_loss: float
    activations: DType | None
    weights: DType | None
    ports: DType
    target: str
    optimize: str
    ram: int | None
    flash: int | None

    @classmethod
    def of(
        cls,
        max_loss: float | None,
        activations: str | None,
        weights: str | None,
        io_type: str | None,
        target: str,
        optimize: str,
        ram: int | str | None,
        flash: int | str | None,
    ) -> Request:
        if max_loss is None:
            max_loss = _MAX_INT4_LOSS if weights == "int4" else _MAX_LOSS
        if not isinstance(max_loss, Real) or not 0 < max_loss < math.inf:
            raise InputError(
                f"the most loss must be a number of points above 0, such as 0.5, not {max_loss!r}."
            )
        require_core(target)
        Goal.named(optimize)
        forced = (
            _named(ACTIVATION_TYPES, activations, "activations"),
            _named(WEIGHT_TYPES, weights, "weights"),
        )
        ports = _named(IO_TYPES, io_type, "type of the inputs and outputs") or forced[0] or INT8
        budgets = (None if size is None else byte_count(size) for size in (ram, flash))
        return cls(float(max_loss), *forced, ports, target, optimize, *budgets)

    @property
    def has_budget(self) -> bool:
        return self.ram is not None or self.flash is not None

    def check(self, recipe: Recipe) -> Check:
        """Flash is measured only where it has a budget, since that takes a build."""
        from midge.export.generate import generate  # brings in Jinja, which `import midge` does without

        export = generate(recipe.program(), target=self.target, optimize=self.optimize, ram=self.ram)
        return check_export(recipe, export, self.ram, self.flash, measure=self.flash is not None)

    def excess(self, check: Check) -> Excess:
        needs = ((check.ram_bytes, self.ram), (check.flash_bytes + check.flash_error_bytes, self.flash))
        return Excess(*(0 if budget is None else max(size - budget, 0) for size, budget in needs))


def require_choice(value: object, choices: tuple[str, ...], what: str) -> None:
    if value is not None and value not in choices:
        raise InputError(f"the {what} must be {' or '.join(choices)}, not {value!r}.")


def require_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0 up, not {seed!r}.")


def _named(types: dict[str, DType], name: str | None, what: str) -> DType | None:
    require_choice(name, tuple(types), what)
    return None if name is None else types[name]
