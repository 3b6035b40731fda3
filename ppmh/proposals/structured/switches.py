"""Finds the indicators that switch continuous unknowns off, and gives them their moves."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from functools import partial

import numpy as np

from ppmh import math as m
from ppmh.distributions.supports import REAL
from ppmh.graph import Array, Node, as_node, evaluate, inputs_of, placeholder, substitute, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.linalg import MATMUL
from ppmh.graph.node import Moving
from ppmh.graph.reductions import SUM
from ppmh.graph.sparsity import dependence
from ppmh.model.joint import Role, Unknown
from ppmh.proposals.base import Proposal, flatten, unflatten
from ppmh.proposals.choice import Choice
from ppmh.proposals.elementwise.gibbs import known_range
from ppmh.proposals.given.from_distribution import draws_in_python
from ppmh.proposals.structured.liveness import live_elements
from ppmh.proposals.structured.sub_models import SubModels, Units
from ppmh.proposals.structured.subsets import NarrowSpikes, Rescaling, Subsets
from ppmh.proposals.structured.switching import OffSummedOut
from ppmh.target.target import Target

_MOST_OPTIONS, _PLAIN_OPTIONS = 64, 8
_MOST_FITTED = 1000  # coordinates, whose curvature is a dense matrix
_LEAST_OFF = 0.25  # a rate that only the last change time leaves unused is not switched
_LEAST_CONTRAST = 5  # of a slab's scale with a spike's
_MOST_SHARED = 24  # coordinates that are always live, and follow the others
_SUMS = {ew.add, ew.subtract}
_LINEAR = {*_SUMS, ew.negative, ew.multiply, ew.where, MATMUL, SUM}


def _has_draws(unknown: Unknown) -> bool:
    variable, dist = unknown.variable, unknown.dist
    if variable.has_own_transform or variable.whole or dist.has_user_code:
        return False
    try:
        return not draws_in_python(dist)
    except NotImplementedError:
        return False


def _values(unknown: Unknown) -> list[range]:
    """Return the values that each element of a discrete unknown can take."""
    lower, upper = (np.broadcast_to(x, unknown.value.shape) for x in known_range(unknown) or ())
    return [range(a, b + 1) for a, b in zip(lower.flat, upper.flat, strict=True)]


def _linear_in(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    found = set(sources)
    for node in order:
        if (node.op in _LINEAR or isinstance(node.op, Moving)) and not found.isdisjoint(
            node.inputs
        ):
            found.add(node)
    return found


class _Switches:
    """The unclaimed unknowns that may switch or be switched, by their coordinates."""

    def __init__(self, choice: Choice) -> None:
        self.choice, self.target = choice, choice.target
        free = [x for x in choice.discrete() + choice.continuous() if x not in choice.costly]
        self.unknowns = {x.coordinate: x for x in map(self.target.unknowns.__getitem__, free)}
        self.likelihood = [x.elements for x in self.target.terms if x.role is Role.LIKELIHOOD]
        self.unclaimed = set(choice.discrete())
        self.order = toposort(self.likelihood)
        indicators = [x for x in self.unknowns if self._is_indicator(x)]
        self.masks = self._masks(indicators)
        # A change time or a vector of labels may blur what a plain indicator does.
        plain = [x for x in indicators if self._options([x]) <= _PLAIN_OPTIONS]
        blurred = [
            x for x in self.masks if self._options(inputs_of([self.masks[x]])) > _MOST_OPTIONS
        ]
        if blurred and plain:
            clearer = self._masks(plain)
            self.masks |= {x: clearer[x] for x in blurred if x in clearer}

    def _masks(self, indicators: list[Node]) -> dict[Node, Node]:
        masks = live_elements(self.target, indicators) if indicators else {}
        return {
            x: y for x, y in masks.items() if x in self.unknowns and _has_draws(self.unknowns[x])
        }

    def _options(self, indicators: Iterable[Node]) -> int:
        return math.prod(len(each) for x in indicators for each in _values(self.unknowns[x]))

    def _is_indicator(self, x: Node) -> bool:
        unknown = self.unknowns.get(x)
        if unknown is None or unknown.variable.node not in self.unclaimed:
            return False
        ends = None if unknown.dist.event_shape else known_range(unknown)
        return ends is not None and (ends[1] - ends[0]).max() < _MOST_OPTIONS

    def _has_parents(self, x: Node) -> bool:
        return bool(self.target.mask(self.unknowns[x].dist.nodes()))

    def _is_nested(self, x: Node) -> bool:
        """Return whether its prior has a parent that the data reach only through its children."""
        seen = self.target.mask(self.likelihood)
        return bool(self.target.mask(self.unknowns[x].dist.nodes()) & ~seen)

    def _is_non_centred(self, x: Node) -> bool:
        _, scale = self.unknowns[x].dist.location_scale() or (x, x)
        is_standard = scale.is_constant and np.all(scale.attr == 1)
        return bool(is_standard and x.size > 1 and self._multipliers(x))

    def _links(self, gated: list[Node]) -> tuple[list[Node], Node, Node, Array | None]:
        """Return the indicators, a vector for them, the events' live elements, and their owners.

        An element that no indicator switches has the owner -1. If one has several, none is given.
        """
        masks = []
        for x in gated:
            batch = self.unknowns[x].dist.batch_shape
            live = self.masks[x].reshape(*batch, -1).any(-1, keepdims=True)
            masks.append(m.broadcast_to(live, (*batch, self._free_size(x) // math.prod(batch))))
        indicators = inputs_of(masks)
        states = placeholder("states", (sum(x.size for x in indicators),), indicators[0].dtype)
        parts = dict(zip(indicators, unflatten(states, indicators), strict=True))
        (live,) = substitute([flatten(masks)], parts)
        (links,) = dependence([live], states)
        if links is None or np.diff(links.indptr).max() > 1:
            return indicators, states, live, None
        return indicators, states, live, links @ np.arange(1, states.size + 1) - 1

    def _free_size(self, x: Node) -> int:
        unknown = self.unknowns[x]
        return unknown.variable.transform_for(unknown.dist).forward(x).size

    def _shared(self, candidates: Iterable[Node], room: int = _MOST_SHARED) -> list[Node]:
        """Return small unknowns that are always live, and neither parent nor child of another."""
        parents = self.target.mask(x for y in self.target.unknowns.values() for x in y.dist.nodes())
        free = {self.target.unknowns[node].coordinate for node in self.choice.continuous()}
        found = []
        for x in sorted((x for x in candidates if x in free), key=lambda x: x.size):
            is_alone = not (self.target.bits[x] & parents or self._has_parents(x))
            if is_alone and x not in self.masks and (room := room - x.size) >= 0:
                found.append(x)
        return found

    def _nodes(self, coordinates: Iterable[Node]) -> list[Node]:
        return [self.unknowns[x].variable.node for x in coordinates]

    def _multipliers(self, x: Node) -> list[Node]:
        """Return the other continuous unknowns that scale this one, as in a non-centred prior."""
        scaled = _linear_in((node for node in self.order if node.op not in _SUMS), [x])
        products = (node for node in self.order if node in scaled and node.op is ew.multiply)
        factors = inputs_of(y for node in products for y in node.inputs if y not in scaled)
        return [y for y in factors if y.dtype == x.dtype and y is not x]

    def _is_regression(self, x: Node) -> bool:
        return any(node.op in (MATMUL, SUM) for node in _linear_in(self.order, [x]))

    def _has_own_indicators(self, x: Node) -> bool:
        dist = self.unknowns[x].dist
        if dist.event_shape or dist.has_modes or x.size > _MOST_FITTED:
            return False
        indicators, _, _, owners = self._links([x])
        values = [each for y in indicators for each in _values(self.unknowns[y])]
        if owners is None or set(values) != {range(2)} or (owners < 0).sum() > _MOST_SHARED:
            return False
        return np.array_equal(np.sort(owners[owners >= 0]), np.arange(len(values)))

    def _is_slab(self, x: Node) -> bool:
        """Return whether each element has an indicator of its own, and is zero where that is."""
        suits = self.unknowns[x].dist.support is REAL or self._is_regression(x)
        if not (suits and self._has_own_indicators(x)):
            return False
        if any(y.size > 1 or (y in self.masks and x.size == 1) for y in self._multipliers(x)):
            return False
        indicators = inputs_of([self.masks[x]])
        # Compare the likelihood's arguments with those at which all indicators are on.
        order = self.order
        linear, users = _linear_in(order, [x]), set(self.likelihood)
        users.update(y for node in order if node not in linear for y in node.inputs)
        ends = [node for node in order if node in linear and node in users]
        rng = np.random.default_rng(0)
        given = {y: rng.uniform(1, 1.5, y.shape).astype(y.dtype) for y in inputs_of(ends)}
        given[x] = rng.uniform(1, 2, x.shape)
        coins = {y: rng.integers(0, 2, y.shape) for y in indicators}
        for on in (coins, {y: 1 - value for y, value in coins.items()}):
            zeroed = {x: given[x] * evaluate([self.masks[x]], on)[0]}
            all_on = {y: np.ones(y.shape, y.dtype) for y in indicators}
            results = (evaluate(ends, given | each) for each in (on, all_on | zeroed))
            if not all(np.allclose(a, b, equal_nan=True) for a, b in zip(*results, strict=True)):
                return False
        return x not in users

    def _owners(self, slabs: list[Node]) -> tuple[list[Node], Array]:
        """Return the unknowns that are summed with the slabs, and every coordinate's owner."""
        sums = {x for x in _linear_in(self.order, slabs) if x.op in _SUMS}
        factors = {y for x in slabs for y in self._multipliers(x)}
        plain = (x for x, y in self.unknowns.items() if _is_plain(y) and x not in factors)
        shared = self._shared(x for x in plain if sums & _linear_in(self.order, [x]))
        owners = np.asarray(self._links(slabs)[3])
        return shared, np.hstack([owners, *(np.full(x.size, -1) for x in shared)])

    def _unshared(self, candidates: Iterable[Node]) -> list[Node]:
        """Keep those whose indicators switch only them and their scales, unless they are many."""
        kept = list(candidates)
        factors = {y for x in kept for y in self._multipliers(x)}
        masks = (mask for x, mask in self.masks.items() if x not in factors)
        uses = Counter(y for mask in masks for y in inputs_of([mask]))
        kept = [x for x in kept if all(uses[y] == 1 for y in inputs_of([self.masks[x]]))]
        return kept if sum(x.size for x in kept) <= _MOST_FITTED else []

    def _claim(self, claimed: list[Node], others: list[Node], move: Proposal) -> None:
        self.choice.claim(self._nodes(claimed), move)
        self.choice.steps[-1][0].extend(self._nodes(others))
        self.masks = {
            x: mask for x, mask in self.masks.items() if not {x, *inputs_of([mask])} & {*claimed}
        }

    def subsets(self) -> None:
        if not (slabs := self._unshared(filter(self._is_slab, self.masks))):
            return
        (indicators, states, live, _), (shared, owners) = self._links(slabs), self._owners(slabs)
        masks = dict(zip(slabs, unflatten(live, slabs), strict=True))
        finders = [
            partial(_off_summed_out, self._nodes([x, *indicators]), states, mask)
            for x, mask in masks.items()
            if self._has_parents(x)
        ]
        move = Subsets().replace(gated=len(slabs), owners=owners, finders=finders)
        if sum(x.size for x in shared) == 1:  # an intercept, whose scale the slabs would blur
            self._claim(indicators + slabs + shared, [], move)
        else:
            self._claim(indicators + slabs, shared, move)
        for x, mask in masks.items():
            for scale in filter(self.unknowns.__contains__, self._multipliers(x)):
                rescaling = Rescaling().replace(live=mask, states=states)
                self.choice.add(self._nodes([scale, x, *indicators]), rescaling)

    def narrow_spikes(self) -> None:
        """Find coefficients whose prior's scale, and nothing else of it, an indicator picks."""
        self.masks, self.unclaimed = {}, set(self.choice.discrete())
        for x in (self.target.unknowns[node].coordinate for node in self.choice.continuous()):
            if x not in self.unknowns or not _is_plain(self.unknowns[x]):
                continue
            location, scale = self.unknowns[x].dist.location_scale() or (x, x)
            indicators = [y for y in inputs_of([scale]) if y.dtype != x.dtype]
            if not (indicators and location.is_constant and self._is_regression(x)):
                continue
            if not all(map(self._is_indicator, indicators)):
                continue
            ones = {y: m.ones_like(y) for y in inputs_of([scale]) if y.dtype == x.dtype}
            (scale,) = substitute([m.broadcast_to(scale, x.shape)], ones)
            spike, slab = (
                evaluate([scale], {y: np.full(y.shape, value) for y in indicators})[0]
                for value in (0, 1)
            )
            self.masks[x] = scale > spike
            if not ((slab >= _LEAST_CONTRAST * spike).all() and self._has_own_indicators(x)):
                del self.masks[x]
        if slabs := self._unshared(self.masks):
            shared, owners = self._owners(slabs)
            move = NarrowSpikes().replace(gated=0, owners=owners)
            self._claim(self._links(slabs)[0] + slabs, shared, move)

    def sub_models(self) -> None:
        """Serve all the rest by one move, or else each set that has its own indicators."""
        nested = {x for x in self.masks if self._is_nested(x)}
        for x in filter(self._is_non_centred, self.masks):
            nested |= {x, *self._multipliers(x)}
        flat = [x for x in self.masks if x not in nested]  # no normal fit suits a funnel
        self._serve(flat)
        groups: dict[frozenset[Node], list[Node]] = {}
        for x in filter(self.masks.__contains__, flat):
            groups.setdefault(frozenset(inputs_of([self.masks[x]])), []).append(x)
        for gated in groups.values() if len(groups) > 1 else ():
            self._serve([x for x in gated if x in self.masks])

    def _serve(self, gated: list[Node]) -> None:
        if not 0 < sum(x.size for x in gated) <= _MOST_FITTED:
            return
        indicators, states, live, owners = self._links(gated)
        values = [each for x in indicators for each in _values(self.unknowns[x])]
        shared, elements = [], np.arange(len(values))[:, None]
        if self._options(indicators) <= _MOST_OPTIONS:
            used = self.target.mask(x.total for x in self.target.terms_of(gated))
            shared = self._shared(x for x in self.unknowns if self.target.bits[x] & used)
            live = m.concatenate([live, np.ones(sum(map(self._free_size, shared)), bool)])
            elements, owners = elements.T, np.zeros(live.size, int)
            options = np.array([[*itertools.product(*values)]])
        else:
            is_even = len(set(map(len, values))) == 1
            # Re-centring serves a hierarchy, and a chance has no room to be vague.
            is_served = any(self._multipliers(x) or _is_chance(self.unknowns[x]) for x in gated)
            if owners is None or owners.min() < 0 or not is_even or is_served:
                return
            options = np.array(values)[..., None]
        places = np.full((len(elements), np.bincount(owners).max()), -1)
        for unit, row in enumerate(places):
            row[: (owners == unit).sum()] = np.flatnonzero(owners == unit)
        tables = [evaluate([live], {states: x.ravel()})[0] for x in options.swapaxes(0, 1)]
        if np.mean(tables, axis=0).min() > 1 - _LEAST_OFF:
            return
        lives = np.stack([table[places] & (places >= 0) for table in tables], axis=1)
        move = SubModels().replace(gated=len(gated), units=Units(elements, options, places, lives))
        self._claim(gated, shared + indicators, move)


def _is_chance(unknown: Unknown) -> bool:
    lower, upper = (getattr(unknown.dist.support, end, None) for end in ("lower", "upper"))
    if lower is None or upper is None:
        return False
    width = as_node(upper) - lower
    return width.is_constant and bool(np.all(width.attr <= 1))


def _is_plain(unknown: Unknown) -> bool:
    return unknown.dist.support is REAL and not unknown.variable.has_own_transform


def _off_summed_out(
    nodes: list[Node], states: Node, live: Node, target: Target
) -> OffSummedOut | None:
    slab, *indicators = (target.unknowns[node] for node in nodes)
    if any(x.role is Role.REFERENCE and x.name == slab.name for x in target.terms):
        return None  # tempering has changed its prior
    (live,) = substitute([as_node(live)], {states: flatten([x.coordinate for x in indicators])})
    return OffSummedOut(target, slab, live)


def switched_unknowns(choice: Choice) -> None:
    """Move indicators together with the unknowns that they switch off."""
    if choice.discrete() and choice.continuous():
        switches = _Switches(choice)
        switches.subsets()
        switches.sub_models()
        switches.narrow_spikes()
