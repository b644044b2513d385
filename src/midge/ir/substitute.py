"""Copies statements with other expressions in place of some."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from midge.ir.expr import Apply, Expr, Pointer
from midge.ir.statements import Body, Statement


def substitute(body: Body, changes: Mapping[Expr, Expr]) -> Body:
    """The subroutines that it calls stay as they are."""
    known = dict(changes)

    def changed(part: Any) -> Any:
        if isinstance(part, Expr):
            if part not in known and part.args:
                node = known[part] = replace(part, args=changed(part.args))
                if isinstance(node, Apply):
                    node.expansion = node.primitive.expand(*node.args)
            return known.get(part, part)
        if isinstance(part, list | tuple):
            return type(part)(map(changed, part))
        if isinstance(part, Pointer | Statement):
            return type(part)(*(changed(getattr(part, field.name)) for field in fields(part)))
        return part

    return list(map(changed, body))
