"""Keeps what was built from a model, for as long as nothing that went into it can have changed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ppmh.graph import inputs_of
from ppmh.model.base import BaseModel

T = TypeVar("T")


def _parts(model: BaseModel) -> list[Any]:
    """Return the objects that a model is made of. A change replaces one, and never edits it."""
    lengths = list(model.dim_lengths.values())
    data = [node.attr.default for node in inputs_of([*model.data_vars, *lengths])]
    declared = [*model.named_vars.values(), *model.variables.values(), *model.coords.values()]
    return [*declared, *lengths, *data]


def reused(model: BaseModel, slot: Hashable, settings: Any, build: Callable[[], T]) -> T:
    """Return `build()`, or the slot's last result if the model and the settings are the same.

    A user's density or transform may read anything, so it is traced afresh every time.
    """
    parts, kept = _parts(model), model.compiled.get(slot)
    if kept and kept[0] == settings and list(map(id, kept[1])) == list(map(id, parts)):
        return kept[2]
    built = build()
    if not any(variable.has_user_code for variable in model.declared.values()):
        model.compiled[slot] = settings, parts, built
    return built
