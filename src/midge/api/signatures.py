"""The signatures of one file that are loaded together, and so share their variables."""

from __future__ import annotations

import os
import threading
import weakref
from dataclasses import dataclass

from midge.api.description import Description
from midge.api.recipe import Recipe
from midge.engines import Engine
from midge.engines.forking import LOADING
from midge.errors import ModelError


@dataclass(frozen=True, eq=False)
class Loaded:
    """One signature, at one set of input shapes."""

    recipe: Recipe
    description: Description
    engine: Engine

    @classmethod
    def of(cls, recipe: Recipe) -> Loaded:
        with LOADING:
            return cls(recipe, *recipe.build())

    def twin(self) -> Loaded:
        return Loaded(self.recipe, self.description, self.engine.twin())


class Signatures:
    """Each has its own arena. Only the active one's variables are current, until it hands them on."""

    def __init__(self, first: Loaded) -> None:
        self.lock = threading.Lock()  # for all that follows
        self.members = [first]
        self.active = first
        _ALL.add(self)

    def activate(self, member: Loaded) -> None:
        """Before a member runs, gives every member the variables that the last one to run wrote."""
        for other in self.members:
            if other is not self.active:
                _hand_over(self.active, other)
        self.active = member

    def add(self, member: Loaded) -> None:
        self.activate(self.active)
        for other in self.members:
            _hand_over(other, member)
        self.members.append(member)

    def supersede(self, member: Loaded) -> None:
        """Add it in place of the same signature at other shapes."""
        self.add(member)
        subgraph = member.description.subgraph
        self.members = [other for other in self.members if other.description.subgraph != subgraph] + [member]
        self.active = member


def _hand_over(giver: Loaded, taker: Loaded) -> None:
    givers, takers = giver.engine.state, taker.engine.state
    for name in giver.description.variables.keys() & taker.description.variables.keys():
        given, taken = givers[name], takers[name]
        if (given.dtype, given.size) != (taken.dtype, taken.size):
            raise ModelError(
                f"{giver.recipe.source}: variable {name!r} is {given.dtype}{list(given.shape)} in one "
                f"signature and {taken.dtype}{list(taken.shape)} in another. Load each on its own."
            )
        taken[...] = given.reshape(taken.shape)


_ALL: weakref.WeakSet[Signatures] = weakref.WeakSet()


def _unlock_all() -> None:
    """A thread that held a lock at a fork does not exist in the child."""
    for signatures in _ALL:
        signatures.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
