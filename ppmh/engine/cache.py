"""Decides whether steps are the same as in an earlier run, so that its plan can serve again."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ppmh.distributions import Distribution
from ppmh.graph import Node
from ppmh.kernel.step import Assignment
from ppmh.proposals.base import Proposal
from ppmh.proposals.given.custom import Custom


class _Same:
    """Equal only to a wrapper of the very same object, which it keeps alive."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing


def _is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("ppmh.")


def _describe(thing: Any) -> Any:
    if thing is None or isinstance(thing, bool | int | float | str | np.generic | np.dtype):
        return type(thing), thing
    if isinstance(thing, np.ndarray):
        return thing.dtype, thing.shape, thing.tobytes()
    if hasattr(thing, "indptr"):  # a sparse matrix
        return thing.shape, _describe([thing.data, thing.indices, thing.indptr])
    if isinstance(thing, list | tuple):
        return tuple(map(_describe, thing))
    if isinstance(thing, Node):
        return _Same(thing)
    if type(thing) is Custom:  # its functions run during sampling, so they are never out of date
        return Custom, *((k, _Same(v)) for k, v in vars(thing).items())
    if isinstance(thing, Proposal | Distribution) and _is_ours(type(thing)):
        return type(thing), *((k, _describe(v)) for k, v in vars(thing).items())
    if isinstance(thing, functools.partial) and _is_ours(thing.func):
        return thing.func, _describe([thing.args, *thing.keywords.items()])
    # Anyone else's function or object may read anything, and so equals no earlier one.
    return object()


def description(assignments: Sequence[Assignment]) -> Hashable:
    """Return a value that equals an earlier one only if the same plan results."""
    return tuple((_describe([a.variables, a.proposal]), a.is_default) for a in assignments)
