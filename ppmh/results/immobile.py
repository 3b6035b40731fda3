"""Discrete elements that seldom or never changed, although the model leaves them open."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ppmh.graph import FLOAT, Array
from ppmh.model.joint import Unknown
from ppmh.proposals.tied.search import Search
from ppmh.proposals.tied.ties import ties_of
from ppmh.target.target import Target

_ENOUGH_CHANGES = 10
_FEW_ELEMENTS = 8  # among more, some are bound to be nearly certain
_RIVAL_LOG_ODDS = math.log(0.05)
_DRAWS_COMPARED, _ATTEMPTS = 16, 16


class Immobile(NamedTuple):
    label: str
    changes: int  # in all chains


def immobile(
    target: Target, draws: Mapping[str, Array], explored: Collection[Unknown]
) -> list[Immobile]:
    """Return the elements whose probabilities the draws do not show.

    Some step tries the neighbouring values of each element of the `explored` variables. Those
    that stay put are then certain, unless a tie holds them.
    """
    unknowns = [
        x
        for x in target.unknowns.values()
        if x.value.dtype != FLOAT and x.value.size and x.name in draws
    ]
    flat = {x: draws[x.name].reshape(*draws[x.name].shape[:2], -1) for x in unknowns}
    changes = {x: np.count_nonzero(np.diff(flat[x], axis=1), axis=(0, 1)) for x in unknowns}
    seldom = {x: changes[x] < _ENOUGH_CHANGES for x in unknowns}
    doubtful = {}
    for x in unknowns:
        doubtful[x] = np.zeros_like(seldom[x])
        middles = np.median(flat[x][..., seldom[x]][:, :: 1 + flat[x].shape[1] // 16], axis=1)
        doubtful[x][seldom[x]] = (middles != middles[0]).any(axis=0)
        if x.value.size <= _FEW_ELEMENTS and changes[x].sum() < _ENOUGH_CHANGES:
            doubtful[x] |= changes[x] > 0
    open_ones = {x: flags for x in unknowns if (flags := seldom[x] & ~doubtful[x]).any()}
    for x, flags in _with_rivals(target, draws, open_ones, explored).items():
        doubtful[x] |= flags
    return [
        Immobile(_label(x, index), int(changes[x][index]))
        for x in unknowns
        for index in np.flatnonzero(doubtful[x]).tolist()
    ]


def _label(unknown: Unknown, index: int) -> str:
    shape = unknown.value.shape
    place = ", ".join(map(str, np.unravel_index(index, shape or 1)))
    return f"{unknown.name}[{place}]" if shape else unknown.name


def _with_rivals(
    target: Target,
    draws: Mapping[str, Array],
    seldom: Mapping[Unknown, Array],
    explored: Collection[Unknown],
) -> dict[Unknown, Array]:
    """Return which of these elements take another value in some state of weight."""
    seldom = {x: flags for x, flags in seldom.items() if not target.is_costly([x.coordinate])}
    if not seldom or any(x.name not in draws for x in target.unknowns.values()):
        return {}
    ties = ties_of(target.model, target.unknowns)
    if ties is None or not (ties.found or seldom.keys() - set(explored)):
        return {}
    own = {x: ties.joint.unknowns[x.variable.node] for x in target.unknowns.values()}
    suspects = np.zeros(ties.elements.size, bool)
    for unknown, flags in seldom.items():
        if (place := ties.elements.places.get(own[unknown])) is not None:
            held = (ties.tied | ties.leading)[place] | (unknown not in explored)
            suspects[place] |= flags & held
        else:  # a follower stands still because its ancestors do, or move only in step
            (pattern,) = ties.elements.patterns(ties.elements.written([own[unknown].coordinate]))
            suspects |= (flags[: pattern.shape[0]] @ pattern.astype(float) > 0) & ties.tied
    for unknown in target.unknowns.values():
        if target.is_costly([unknown.coordinate]) and own[unknown] in ties.elements.places:
            unseen = ties.groups[ties.elements.places[own[unknown]]]  # a box weighs these groups
            suspects &= ~np.isin(ties.groups, unseen)
    if not suspects.any():
        return {}
    rng = np.random.default_rng(0)
    search = Search(ties, {x.coordinate: draws[x.name][0, -1] for x in own.values()}, rng)
    chains, length = next(iter(draws.values())).shape[:2]
    picks = rng.integers(chains, size=_DRAWS_COMPARED), rng.integers(length, size=_DRAWS_COMPARED)
    compared = {x.coordinate: draws[x.name][picks] for x in ties.unknowns}
    states = search.at(search.rivals(compared, suspects, _ATTEMPTS, _RIVAL_LOG_ODDS))
    values = {x: states[own[x].coordinate] for x in seldom}
    return {x: seldom[x] & (rows != rows[0]).any(axis=0).ravel() for x, rows in values.items()}
