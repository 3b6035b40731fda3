"""Remembers what real constants were computed from, since processors round them differently."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class Folds(dict[int, tuple[weakref.ref, Any]]):
    """Each constant that is still in use, with the node that it first replaced, oldest first."""

    def note(self, constant: Any, node: Any) -> None:
        if constant.dtype.kind == "f" and (key := id(constant)) not in self:
            self[key] = weakref.ref(constant, lambda _: self.pop(key, None)), node

    def __reduce__(self) -> tuple[Any, ...]:
        return Folds, ()  # a copy of a model has other nodes


FOLDS: ContextVar[Folds | None] = ContextVar("folds", default=None)  # those of the open model


@contextmanager
def noting(folds: Folds | None) -> Iterator[None]:
    """Note folded constants there, or with None nowhere: a note keeps its inputs in memory."""
    token = FOLDS.set(folds)
    try:
        yield
    finally:
        FOLDS.reset(token)
