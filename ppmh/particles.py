"""A compiled bootstrap particle filter, whose estimate of a likelihood is unbiased."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.compiler import Function
from ppmh.distributions import Distribution
from ppmh.distributions.counts import DiracDelta, RealDelta
from ppmh.graph import (
    FLOAT,
    INT,
    Array,
    Callback,
    Node,
    Noise,
    Shape,
    as_node,
    call,
    descendants,
    placeholder,
    scan,
    substitute,
    toposort,
)
from ppmh.graph.digest import digest
from ppmh.graph.lengths import plain_shape
from ppmh.graph.noise import own_key
from ppmh.graph.rejection_noise import RejectionNoise
from ppmh.graph.replay import present_value
from ppmh.graph.views import expand_dims
from ppmh.model.index_guards import in_range

_LANES = 4  # fixed, since the order of a sum, and so its rounding, depends on them

Particles = tuple[Node, ...]  # each part of the state, with a first axis of particles
Given = Callable[[Particles], Any]


class _Filter(Callback):
    """A filter's graph as a call, so that a chain keeps each estimate as it does a noisy box's.

    `arguments` are the nodes of that graph for which the call's inputs stand.
    """

    has_gradient, noisy = False, True

    def __init__(self, estimate: Node, arguments: Sequence[Node], is_bound: bool = False) -> None:
        self.estimate, self.arguments, self.is_bound = estimate, list(arguments), is_bound

    def __str__(self) -> str:
        return "particle filter"

    def __reduce__(self) -> tuple[Any, ...]:
        return _Filter, (self.estimate, self.arguments, self.is_bound)

    @property
    def constants(self) -> str:
        return digest([self.estimate], stand_ins=dict.fromkeys(self.arguments, ""))

    def simplify(self, node: Node) -> Node | None:
        """Once no shape can change, write the data and lengths into the graph."""
        if self.is_bound:
            return None
        needed, *inputs = node.inputs
        own = [x if x.is_constant else placeholder("argument", x.shape, x.dtype) for x in inputs]
        (estimate,) = substitute([self.estimate], dict(zip(self.arguments, own, strict=True)))
        bound = _Filter(estimate, [x for x in own if not x.is_constant], is_bound=True)
        return call(bound, *(x for x in inputs if not x.is_constant), needed=needed)

    @functools.cached_property
    def _function(self) -> Function:
        return Function(self.arguments, [self.estimate], _LANES)

    def __call__(self, *rows: Array) -> Any:
        if self.is_bound:
            return self._function(*rows)[0]
        *values, key = (x[0] for x in rows)  # as from `eval`, which has one row
        bound = call(self, *values, stand_in := placeholder("key", (), INT))
        return [bound.eval({stand_in: key})]


def _distributions(given: Any, source: str, count: int) -> tuple[Distribution, ...]:
    parts = given if isinstance(given, tuple) else (given,)
    if len(parts) != count or not all(isinstance(part, Distribution) for part in parts):
        wanted = "a distribution" if count == 1 else f"a tuple of {count} distributions"
        raise TypeError(
            f"`{source}` of a particle filter gives {given!r:.80}. It must give {wanted} without "
            "a name, such as pm.Normal.dist(x, 1)."
        )
    are_real = (type(x) is DiracDelta and x.c.dtype == FLOAT for x in parts)
    pairs = zip(parts, are_real, strict=True)
    return tuple(RealDelta.dist(x.c, shape=x.shape) if is_real else x for x, is_real in pairs)


def _for_each(
    given: Given, particles: Particles, source: str, shapes: Sequence[Shape]
) -> tuple[list[Distribution], Node]:
    """Return the distributions that one particle gives, for all at once, and which are valid."""
    dists: list[Distribution] = []
    varying: list[Node] = []

    def parameters(_: None, x: Particles) -> tuple[None, Any]:
        dists.extend(_distributions(given(x), source, len(shapes)))
        nodes = [node for dist in dists for node in dist.nodes()]
        inside = descendants(toposort(nodes), x)
        varying.extend(dict.fromkeys(node for node in nodes if node in inside))
        return None, (tuple(varying), functools.reduce(m.and_, map(in_range, nodes), as_node(True)))

    _, (values, valid) = scan(parameters, None, particles)
    rows, batched = dict(zip(varying, values, strict=True)), []
    for dist, shape in zip(dists, shapes, strict=True):
        own, shape = plain_shape(dist.shape), plain_shape(shape)
        lengths = zip(own[::-1], shape[::-1], strict=False)
        if len(own) > len(shape) or any(have not in (1, want) for have, want in lengths):
            fitted = "one observation" if source == "emission" else "the state"
            raise ValueError(f"`{source}` gives shape {own}, but {fitted} has shape {shape}.")
        axes = len(shape) - len(dist.event_shape)

        def aligned(node: Node, event_ndim: int, axes: int = axes) -> Node:
            padding = tuple(range(1, 1 + axes + event_ndim - node.ndim))
            return expand_dims(rows[node], padding) if node in rows else node

        batched.append(dist.rearrange(aligned).with_shape((len(particles[0]), *shape)))
    return batched, valid


def _per_particle(x: Node) -> Node:
    return x.reshape(plain_shape(x.shape)[0], -1)


def _drawn(dists: Sequence[Distribution], noise: Noise, valid: Node) -> tuple[Particles, Node]:
    """Return new particles, and which of them had valid parameters."""
    for dist in dists:
        valid &= _per_particle(m.broadcast_to(dist.valid(), dist.batch_shape)).all(1)
    return tuple(dist.sample(RejectionNoise(noise.key())) for dist in dists), valid


def _ancestors(cumulative: Node, offset: Node) -> Node:
    """Resample systematically: count the particles that end before each tooth of a comb."""
    count = len(cumulative)
    ends = m.cast(m.ceil(cumulative / cumulative[-1] * count - offset), INT)
    return m.cumsum(m.scatter_add(1, [ends], (count + 1,))[:count])


def _estimate(
    first: Sequence[Distribution], transition: Given, emission: Given, observed: Node, noise: Noise
) -> Node:
    """Return the log of the estimate, from distributions of all the first particles."""
    shapes = [plain_shape(dist.shape[1:]) for dist in first]
    count = plain_shape(first[0].shape)[0]

    def step(state: tuple[Particles, Node, Node], y: Node) -> tuple[Any, Node]:
        particles, valid, time = state
        own = noise.fork(time)
        (seen,), in_table = _for_each(emission, particles, "emission", [y.shape])
        event = tuple(range(-len(seen.event_shape), 0))
        gaps = m.isnan(present_value(observed) if event else 0.0)
        if (gaps.any(event) != gaps.all(event)).any():
            raise ValueError(
                f"An observation of the {type(seen).__name__} is NaN only in part. A particle "
                "filter can leave out whole observations, or elements that are independent."
            )
        is_gap = m.isnan(y).all(event)
        fits = _per_particle(m.where(is_gap, 0.0, seen.logp(y))).sum(1)
        fits = m.where(valid & in_table, fits, -np.inf)
        shift = m.where(m.isfinite(largest := fits.max()), largest, 0.0)
        cumulative = m.cumsum(m.exp(fits - shift))
        ancestors = _ancestors(cumulative, own.random())
        survivors = tuple(x[ancestors] for x in particles)
        moves, in_table = _for_each(transition, survivors, "transition", shapes)
        for old, new in zip(particles, moves, strict=True):
            if new.dtype == FLOAT != old.dtype:
                raise TypeError(
                    "`initial` of a particle filter gives counts, but `transition` gives real "
                    "numbers. Use a continuous `initial`, or pm.DiracDelta.dist(0.0) for one value."
                )
        following = (*_drawn(moves, own, in_table), time + 1)
        return following, shift + m.log(cumulative[-1]) - math.log(count)

    return scan(step, (*_drawn(first, noise, as_node(np.ones(count, bool))), 0), observed)[1].sum()


def particle_filter(
    initial: Any,
    transition: Callable[[Any], Any],
    emission: Callable[[Any], Any],
    observed: Any,
    particles: int = 200,
) -> Node:
    """Return the log of an unbiased estimate of a state-space model's likelihood.

    Give it to `pm.Potential`. The posterior is exact for any number of particles, but chains stick
    if there are too few: the estimate's standard deviation should be about 1 or less.

    Args:
        initial: The `.dist()` of the state at the first observation. The state may be an array of
            reals or counts, or a tuple of them that has a tuple of distributions.
        transition: `transition(x)` returns the `.dist()` of the state that follows one state `x`.
        emission: `emission(x)` returns the `.dist()` of an observation in that state.
        observed: The observations, along the first axis; perhaps `pm.Data`. NaN marks a gap.
        particles: The number of particles.

    Examples:
        >>> import ppmh as pm
        >>> with pm.Model():
        ...     drift = pm.HalfNormal("drift")
        ...     fit = pm.Potential("fit", pm.particle_filter(
        ...         pm.Normal.dist(0, 1),
        ...         lambda x: pm.Normal.dist(x, drift),
        ...         lambda x: pm.Poisson.dist(pm.math.exp(x)),
        ...         [1, 0, 2, 5, 3],
        ...     ))
    """
    if isinstance(particles, bool) or not isinstance(particles, int | np.integer) or particles < 1:
        raise ValueError(f"`particles` is {particles!r:.40}. Give an integer, 1 or more.")
    if not (callable(transition) and callable(emission)):
        raise TypeError("`transition` and `emission` must be functions of the state.")
    if not (observed := as_node(observed)).ndim or present_value(observed) is None:
        raise ValueError(f"`observed` is {observed!r:.40}. Give data with a first axis of times.")
    is_tuple = isinstance(initial, tuple)
    parts = _distributions(initial, "initial", max(len(initial), 1) if is_tuple else 1)
    first = [dist.with_shape((int(particles), *dist.shape)) for dist in parts]

    def of_state(function: Callable[[Any], Any]) -> Given:
        return lambda x: function(x if is_tuple else x[0])

    key = placeholder("key", (), INT)
    estimate = _estimate(first, of_state(transition), of_state(emission), observed, Noise(key))
    order = toposort([estimate])
    noisy = descendants(order, [key])
    used = (x for node in order if node in noisy for x in node.inputs if x not in noisy)
    arguments = list(dict.fromkeys(used))
    return call(_Filter(estimate, [*arguments, key]), *arguments, own_key(arguments))
