"""A choice between sub-models, each with a normal fit. A jump maps one fit onto another.

Unknowns that both have keep their standardised place, and new ones are drawn from the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppmh import math as m
from ppmh.graph import Array, Node, Noise, as_node, placeholder, substitute
from ppmh.graph.elementwise import LOG_ROOT_TWO_PI
from ppmh.proposals.adaptation.schedule import Schedule, Tuner, Window
from ppmh.proposals.base import Block, Candidate, unflatten
from ppmh.proposals.structured.laplace import Surface, matrix_power
from ppmh.proposals.structured.pieces import pieces
from ppmh.proposals.structured.switching import Switching
from ppmh.target.point import Point

_MOST_TRIES = 32
_FAR = 8  # standard deviations, from where no jump is accepted
_MOST_SPREAD = 100  # coordinates whose fit is refined
_DRAWS_PER_COORDINATE = 10  # at which a sub-model's draws weigh as much as its curvature


@dataclass(frozen=True)
class Units:
    """Sets of indicators, each of which chooses among the same number of options."""

    elements: Array  # (unit, indicator): their places among all the indicators
    options: Array  # (unit, option, indicator): their values
    places: Array  # (unit, slot): the coordinates that move with them; -1 fills up
    live: Array  # (unit, option, slot)


@dataclass(kw_only=True)
class _EachUnit(Candidate):
    """Jumps of independent units, each accepted or rejected by itself."""

    log_ratio: Node
    taking: Callable[[Node], Point]

    def log_target_ratio(self) -> Node:
        return self.log_ratio

    def settle(self, accepted: Node) -> Point:
        return self.taking(accepted)


class SubModels(Switching):
    units: Units

    def setup(self, block: Block) -> None:
        super().setup(block)
        count, options, slots = (live := self.units.live).shape
        self.all = np.arange(count)
        self.centres = block.setting(np.zeros(live.shape))
        self.roots, self.inverses = (block.setting(live[..., None] * np.eye(slots)) for _ in "ri")
        self.log_volumes = block.setting(np.zeros((count, options)))
        # Each coordinate is in one slot.
        self.slots = np.argsort(self.units.places.ravel())[-self.size :]
        self.places = np.maximum(self.units.places, 0)
        self.owners = self.slots // slots  # the unit of each coordinate, and of each indicator
        self.deciders = np.argsort(self.units.elements.ravel()) // self.units.elements.shape[1]
        self.separate = self._separate_terms() if count > 1 else None
        self.tries = min(options * (1 if self.separate else count), _MOST_TRIES)

    def _chosen(self, point: Point) -> Node:
        units = self.units
        matches = (self.states(point)[units.elements][:, None] == units.options).all(-1)
        return m.argmax(matches + 0, -1)

    def live(self, point: Point) -> Node:
        return m.ravel(as_node(self.units.live)[self.all, self._chosen(point)])[self.slots]

    def scaled(self, point: Point, vector: Node, transposed: bool = False) -> Node:
        roots = self.roots[self.all, self._chosen(point)]
        parts = m.where(self.units.places < 0, 0.0, vector[self.places])
        return m.ravel((roots.mT if transposed else roots) @ parts[..., None])[self.slots]

    def _separate_terms(self) -> list[tuple[Node, Array]] | None:
        """Return the density's parts, with each element's unit, if no element has two units."""
        count, moving = len(self.all), [*self.coordinates, *self.indicators]
        shift = placeholder("shift", (count,))
        shifts = unflatten(shift[np.hstack([self.owners, self.deciders])], moving)
        shifted = {x: x + m.cast(each, x.dtype) for x, each in zip(moving, shifts, strict=True)}
        terms = [term.elements for term in self.block.target.terms_of(moving)]
        parts = [x for x in pieces(substitute(terms, shifted), shift) if x.width]
        if any(part.width > 1 for part in parts):
            return None
        back = {y: x for x, y in shifted.items()} | {shift: as_node(np.zeros(count))}
        values = substitute([part.values for part in parts], back)
        return [(x, part.ends(self.all + 1)[1] - 1) for x, part in zip(values, parts, strict=True)]

    def jump(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        units, position = self.units, self.position(point)
        count, options, _ = units.live.shape
        old, new = (self.all, self._chosen(point)), (self.all, noise.integers(0, options, count))
        was, will_be = (as_node(units.live)[key] for key in (old, new))
        offsets = m.where(was, position[self.places] - self.centres[old], 0.0)
        standard = (self.inverses[old] @ offsets[..., None])[..., 0]
        standard = m.where(was, standard, noise.standard_normal(was.shape))
        values = self.centres[new] + (self.roots[new] @ standard[..., None])[..., 0]
        values = m.ravel(values)[self.slots]
        states = m.ravel(as_node(units.options)[new])[np.argsort(units.elements.ravel())]
        log_normal = -0.5 * m.square(standard) - LOG_ROOT_TWO_PI
        log_hastings = m.sum(log_normal * (m.cast(was, float) - will_be), -1)
        log_hastings += self.log_volumes[new] - self.log_volumes[old]

        def taking(values: Node, taken: Node) -> Point:
            values = m.where(taken[self.owners], values, position)
            return self.at(point, values, m.where(taken[self.deciders], states, self.states(point)))

        if not self.separate:
            unit = noise.integers(0, count)
            return self.candidate(
                point, taking(values, unit == self.all), log_hastings[unit], noise
            )
        moved, of_draws = self.with_off_drawn(point, self.at(point, values, states), noise)
        changes = [(moved[part] - point[part], owners) for part, owners in self.separate]
        log_ratio = sum(m.scatter_add(x, [y % (count + 1)], (count + 1,)) for x, y in changes)
        return _EachUnit(
            point,
            moved,
            log_hastings + m.scatter_add(of_draws, [self.owners], (count,)),
            log_ratio=as_node(log_ratio)[:count],
            taking=partial(taking, self.position(moved)),
        )

    def watch(self, point: Point) -> dict[str, Node]:
        return {"position": self.position(point), "chosen": self._chosen(point)}

    def probes(self) -> list[Node]:
        return [self.log_density, self.gradient]

    def _climb(self, tuner: Tuner, modes: dict[int, Array], covariances: Array) -> Array:
        """Return each sub-model's centre, and write its covariance. `modes` keeps the starts."""
        units, surface = self.units, Surface(tuner, self.coordinates, self.probes())
        order, ends = (
            np.argsort(units.elements.ravel()),
            np.cumsum([x.size for x in self.indicators]),
        )
        centres = []
        with surface.borrowing(self.block.target.coordinates) as start:
            for option in range(units.live.shape[1]):
                states = np.split(units.options[:, option].ravel()[order], ends[:-1])
                surface.place(dict(zip(self.indicators, states, strict=True)))
                free = units.live[:, option].ravel()[self.slots]
                mode = modes[option] = surface.mode(modes.get(option, start), free)
                curvature, ranks = surface.curvature(mode, free), np.cumsum(free) - 1
                if len(self.all) == 1 and self.size <= _MOST_SPREAD:
                    mode, whole = surface.spread(mode, free, matrix_power(curvature, -1.0))
                    curvature = matrix_power(whole, -1.0)
                centres.append(mode[self.places])
                for unit, live in enumerate(units.live[:, option]):
                    own = ranks[self.places[unit, live]]
                    covariance = matrix_power(curvature[np.ix_(own, own)], -1.0)
                    covariances[unit, option][np.ix_(live, live)] = covariance
        return np.stack(centres, axis=1)

    def _install(self, tuner: Tuner, centres: Array, covariances: Array) -> None:
        roots, inverses = np.zeros((2, *covariances.shape))
        volumes = np.zeros(centres.shape[:2])
        for key in np.ndindex(volumes.shape):
            own = np.ix_(self.units.live[key], self.units.live[key])
            root = roots[key][own] = matrix_power(covariances[key][own], 0.5)
            inverses[key][own], volumes[key] = np.linalg.inv(root), np.linalg.slogdet(root)[1]
        tuner[self.centres], tuner[self.log_volumes] = centres, volumes
        tuner[self.roots], tuner[self.inverses] = roots, inverses

    def _gather(self, tuner: Tuner, window: Window, centres: Array, covariances: Array) -> None:
        """Move chains to the centre of their sub-model if they linger far from it and far below."""
        positions, chosen = window["position"][:, -1], window["chosen"][:, -1]
        live, own = self.units.live[self.all, chosen], centres[self.all, chosen]
        variances = np.einsum("...ii->...i", covariances[self.all, chosen])
        is_far = live & (np.square(positions[:, self.places] - own) > _FAR**2 * variances)
        if is_far.any():
            moved = np.where(live & is_far.any(-1, keepdims=True), own, positions[:, self.places])
            moved = moved.reshape(len(moved), -1)[:, self.slots]
            surface = Surface(tuner, self.coordinates, self.probes())
            is_better = surface(moved)[0] > surface(positions)[0]
            surface(np.where(is_better[:, None], moved, positions))

    def _blend(self, window: Window, centres: Array, covariances: Array) -> None:
        """Move each fit towards the moments of its draws, which see skew and steps."""
        for unit, option in np.ndindex(centres.shape[:2]):
            live, key = self.units.live[unit, option], (unit, option)
            draws = window["position"][..., self.places[unit]][
                window["chosen"][..., unit] == option
            ]
            if live.any() and (count := len(np.unique(draws[:, live.argmax()]))) > 1:
                share = count / (count + _DRAWS_PER_COORDINATE * live.sum())
                draws = np.where(live, draws, 0.0)
                centres[key] += share * (draws.mean(0) - centres[key])
                covariances[key] += share * (np.cov(draws.T) - covariances[key])

    def warm_up(self, tuner: Tuner) -> Schedule:
        modes: dict[int, Array] = {}
        covariances = np.zeros(self.roots.shape)
        for length in (30, 70):  # the second time, the other unknowns have settled
            centres = self._climb(tuner, modes, covariances)
            self._install(tuner, centres, covariances)
            window = yield length
            self._gather(tuner, window, centres, covariances)
            self.path.pool(tuner)
        for length in (100, 150, 50):
            self._blend(window, centres, covariances)
            self._install(tuner, centres, covariances)
            window = yield length
            self.path.pool(tuner)
