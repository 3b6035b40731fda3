"""Compares a user's gradient with finite differences of its black box."""

import numpy as np

from ppmh.black_boxes.box import BoxCall, BoxGradient
from ppmh.black_boxes.rows import RowCall
from ppmh.graph import Array

_STEPS = (1e-6, 1e-4, 1e-3)  # a solver's error or single precision needs the longer ones
_TOLERANCE = 0.02
_MOST_ELEMENTS = 50  # each costs two calls, so of a longer input only a spread is checked


def check_gradient(gradient: BoxCall, row: list[Array]) -> bool:
    """Raise if the gradient is wrong at one point, given as arguments of a single row.

    Return whether the check was conclusive. It is not where a derivative is zero, as at a mode.
    """
    if isinstance(gradient, RowCall):
        last = gradient.shape[0] - 1
        ends = [gradient.gathered(row, np.array([0]), np.array([at])) for at in {0, last}]
        return all([check_gradient(gradient.inner, each) for each in ends])  # noqa: C419
    assert isinstance(gradient, BoxGradient)
    (claimed,) = gradient(*row)
    value = np.ravel(gradient.box(*row))
    places = [
        (gradient.varying.index(at), index)
        for at, shape in gradient.shapes.items()
        if at in gradient.varying
        for index in np.ndindex(shape)
    ]
    chosen = np.linspace(0, len(places) - 1, min(len(places), _MOST_ELEMENTS)).astype(int)
    conclusive = True
    for column in chosen:
        argument, index = places[column]
        stated = claimed[:, column]
        for step in _STEPS:
            slopes, rounding = _slopes(gradient, row, value, argument, index, step)
            if not np.isfinite(slopes).all():
                conclusive = False
                break
            # At a kink, anything between the slopes on either side is a right answer.
            low, high, size = slopes.min(axis=0), slopes.max(axis=0), np.abs(slopes).max(axis=0)
            slack = _TOLERANCE * (size + 0.05 * size.max()) + rounding
            wrong = ~((low - slack <= stated) & (stated <= high + slack))
            if step == _STEPS[0]:
                found, worst = slopes.mean(axis=0), wrong.argmax()
            if not wrong.any():
                conclusive &= bool(((low > slack) | (high < -slack)).any())
                break
        else:
            name = gradient.names[gradient.varying[argument]] + (f"{list(index)}" if index else "")
            output = f" of result {worst}" if len(value) > 1 else ""
            raise ValueError(
                f"The {gradient} looks wrong at {gradient.describe([x[0] for x in row])}: it gives "
                f"{stated[worst]:.6g} for the derivative{output} by {name}, but finite differences "
                f"give {found[worst]:.6g}. Correct `grad`, or leave it out."
            )
    return conclusive


def _slopes(
    gradient: BoxGradient,
    row: list[Array],
    value: Array,
    argument: int,
    index: tuple[int, ...],
    step: float,
) -> tuple[Array, Array]:
    """Return the forward and backward differences by one element, and their rounding error."""
    step *= abs(row[argument][0, *index]) or 1.0  # relative, so that a positive value stays so
    slopes = []
    for change in (step, -step):
        moved = [array.copy() for array in row]
        moved[argument][0, *index] += change
        try:
            slopes.append((np.ravel(gradient.box(*moved)) - value) / change)
        except Exception:  # the sampler did not choose this point, so the box may refuse it
            slopes.append(np.full_like(value, np.nan))
    return np.array(slopes), 1e-14 * np.abs(value) / step
