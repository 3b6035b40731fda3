"""Errors for arguments that a family does not take, or takes only in other combinations."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ppmh.distributions.signatures import VARIABLE_OPTIONS, parameters_of
from ppmh.graph import Node

_ADVICE = {
    **dict.fromkeys(VARIABLE_OPTIONS, "It belongs to a named variable, not to .dist()."),
    "sd": "Use sigma=.",
    "testval": "Use initval=.",
    "rng": "Give random_seed= to the function that draws.",
    "total_size": "There are no minibatches: observe all the data.",
}


def check_call(family: str, configure: Callable[..., None], args: Any, kwargs: Any) -> None:
    """Raise if these arguments do not fit the family's signature."""
    signature = inspect.Signature(parameters_of(configure))
    try:
        signature.bind_partial(*args, **kwargs)  # a misspelt name says more than a missing one
        signature.bind(*args, **kwargs)
    except TypeError as error:
        advice = [_ADVICE[k] for k in kwargs if k in _ADVICE and k not in signature.parameters]
        usage = f"Its parameters are {signature}."
        raise TypeError(" ".join([f"{family}: {error}.", *advice, usage])) from None


def matching_form(family: str, forms: Iterable[str], given: list[str]) -> str:
    """Return the form, a list of names with spaces between, that names just what is given."""
    for form in forms:
        if set(form.split()) == set(given):
            return form
    choices = ", or ".join(" and ".join(form.split()) for form in forms if form)
    raise ValueError(f"{family} got {' and '.join(given) or 'no parameter'}. Give {choices}.")


def first_failure(good: Node, value: Node, event_ndim: int) -> str:
    """Show the first scalar or array in `value` for which `good` is false."""
    if not value.is_constant:
        return repr(value)
    event = value.shape[value.ndim - event_ndim :]
    batch = np.broadcast_shapes(good.shape, value.shape[: value.ndim - event_ndim])
    failures = np.broadcast_to(value.attr, batch + event)[~np.broadcast_to(good.attr, batch)]
    with np.printoptions(threshold=20):
        return str(failures[0])


def check_component(family: str, part: Any, expected: type) -> None:
    """Raise unless `part` is an unnamed distribution."""
    if not isinstance(part, expected):
        raise TypeError(
            f"{family} needs an unnamed distribution, such as pm.Normal.dist(0, 1), not {part!r}."
        )
