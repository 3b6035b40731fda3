"""Tells the user which modes a run has, and whether their weights can be trusted."""

import logging
from collections.abc import Mapping

import numpy as np

from ppmh._errors import warn
from ppmh.graph import FLOAT, Array
from ppmh.proposals.jumps.modes import Modes

_log = logging.getLogger("ppmh")
_LISTED = 8
_FEWEST_VISITS = 20
_MATTERS = 0.05  # a mode of this estimated weight must be entered often


def _relabelled(draws: Mapping[str, Array], labels: Array) -> str | None:
    """Name the variable whose elements most clearly trade places between the heaviest modes."""
    counts = np.bincount(labels.ravel())
    common = [k for k in np.argsort(-counts)[:_LISTED] if counts[k] >= _FEWEST_VISITS]
    clarity = {}
    for name, values in draws.items():
        if values.dtype != FLOAT or values.ndim < 3 or values.shape[2] < 2 or len(common) < 2:
            continue
        means = np.array([values[labels == k].mean(axis=0) for k in common])
        spread = values[labels == common[0]].std(axis=0).max()
        moved, kept = (
            np.abs(x[1:] - x[0]).reshape(len(x) - 1, -1).max(1) for x in (means, np.sort(means, 1))
        )
        if (swapped := (kept < spread) & (moved > 3 * spread)).any():
            clarity[name] = moved[swapped].max() / spread
    return max(clarity, key=clarity.__getitem__, default=None)


def _ordering_advice(draws: Mapping[str, Array], labels: Array) -> str:
    if (name := _relabelled(draws, labels)) is None:
        return ""
    return (
        f" Some are relabellings of one another, in which the elements of {name!r} trade places. "
        f"To keep one, give {name!r} `transform=pm.distributions.transforms.ordered`."
    )


def announce_modes(modes: Modes, draws: Mapping[str, Array], labels: Array) -> None:
    """Log the number of modes and their shares of the draws."""
    shares = np.bincount(labels.ravel(), minlength=modes.count) / labels.size
    if np.count_nonzero(shares) > 1:
        listed = ", ".join(f"{share:.3f}" for share in shares[:_LISTED])
        _log.warning(
            'The posterior has %d modes, with weights %s%s. `sample_stats["mode"]` labels each '
            "draw; a mean or an interval over all of them may describe none.%s",
            modes.count, listed, ", ..." * (modes.count > _LISTED), _ordering_advice(draws, labels),
        )  # fmt: skip


def check_modes(modes: Modes, draws: Mapping[str, Array], labels: Array, effort: float) -> None:
    """Warn if modes may be missing, or if the chains seldom moved between those that were found."""
    if not modes.is_complete:
        warn(
            f"The search found {modes.count} modes, and others of weight were still turning up "
            "when it stopped, so the draws cover only part of the posterior. Remove symmetries "
            "from the model, narrow the priors, or search for longer with "
            f"`mode_search={10 * effort:g}`.{_ordering_advice(draws, labels)}"
        )
    entered = labels[:, 1:][labels[:, 1:] != labels[:, :-1]]
    expected = np.bincount(modes.labels, modes.weights)
    rare = np.bincount(entered, minlength=modes.count) < min(_FEWEST_VISITS, 0.005 * labels.size)
    if (doubtful := np.flatnonzero(rare & (expected > _MATTERS) & (expected < 1 - _MATTERS))).size:
        warn(
            f"The posterior has {modes.count} modes, but the chains seldom entered modes "
            f"{doubtful[:_LISTED].tolist()}, so their weights are unknown. The search estimates "
            f"{np.round(expected[:_LISTED], 3).tolist()}. Raise `thin`, or fit each mode by itself "
            "with `initvals` and `mode_search=False`."
        )
