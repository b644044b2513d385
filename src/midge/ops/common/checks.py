"""Steps on values that a model may hold as constants, or may work out as it runs."""

from collections.abc import Sequence

import numpy as np

from midge.dtypes import BOOL
from midge.errors import ModelError
from midge.ir import evaluate
from midge.steps import Block, Combine, Fail, Formula, Reduce, Switch, View


def fail_if_any(views: Sequence[View], is_bad: Formula, cause: str) -> Block:
    """Steps that end the inference if `is_bad` holds for any element. Constants are checked now."""
    shape = np.broadcast_shapes(*(view.shape for view in views))
    if 0 in shape:
        return []
    views = [view.broadcast(shape) for view in views]
    constants = [values for view in views if (values := view.constant) is not None]
    if len(constants) == len(views):
        if evaluate(is_bad, *constants).any():
            raise ModelError(cause)
        return []
    found = View.new("found", BOOL, ())
    return [
        Reduce(found, views, tuple(range(len(shape))), Combine.OR, is_bad),
        Switch(found, {0: []}, [Fail(cause)]),
    ]
