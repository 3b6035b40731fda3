"""Proposals that are distributions, fixed or a function of the current value."""

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh._errors import DiscreteVariableError
from ppmh.distributions import Distribution
from ppmh.distributions.from_scipy import as_distribution, draw_foreign, is_foreign, total_logqs
from ppmh.graph import (
    FLOAT,
    INT,
    Array,
    Callback,
    Node,
    Noise,
    as_node,
    inputs_of,
    placeholder,
)
from ppmh.graph.control import calls_in
from ppmh.graph.count_noise import CountNoise
from ppmh.model.joint import Unknown
from ppmh.proposals.base import Block, Candidate, Proposal, flatten, unflatten
from ppmh.proposals.given.custom import Custom
from ppmh.proposals.given.tracing import Branches, trace
from ppmh.target.point import Point

_DISTRIBUTIONS_KEPT = 256


def fitted(dist: Any, unknowns: Sequence[Unknown]) -> Distribution:
    """Return a distribution in the shape of a variable, or of several as one vector.

    Raise if it cannot propose their values.
    """
    names = ", ".join(repr(unknown.name) for unknown in unknowns)
    sizes = [unknown.value.size for unknown in unknowns]
    try:
        dist = as_distribution(dist)
        dist.check_parameters()
        shape = unknowns[0].value.shape if len(unknowns) == 1 else (sum(sizes),)
        dist = dist.with_shape(dist.shape).with_shape(shape)
    except ValueError as error:
        raise ValueError(f"The proposal for {names} does not fit. {error}") from None
    for unknown in unknowns:
        if (dist.dtype == FLOAT) != (unknown.value.dtype == FLOAT):
            kinds = ("discrete", "continuous")[:: 1 if dist.dtype == FLOAT else -1]
            raise (DiscreteVariableError if dist.dtype == FLOAT else ValueError)(
                f"{unknown.name!r} is {kinds[0]}, but its proposal is {kinds[1]}. Propose it from "
                f"a {kinds[0]} distribution."
            )
    if not dist.event_shape:
        require_free_elements(unknowns)
    return dist


def require_free_elements(unknowns: Sequence[Unknown]) -> None:
    """Raise if independent noise on each element would always break a constraint on their sum."""
    for unknown in unknowns:
        value = placeholder(unknown.name, unknown.value.shape, unknown.value.dtype)
        if unknown.variable.transform_for(unknown.dist).forward(value).size < value.size:
            raise ValueError(
                f"The elements of {unknown.name!r} have a fixed sum, which this proposal would "
                "never keep. Use pm.proposals.AdaptiveWalk(), or a distribution with the same "
                "constraint, such as lambda x: pm.Dirichlet.dist(1 + 50 * x) for a simplex."
            )


def is_distribution(dist: Any) -> bool:
    """Return whether this is a distribution of ppmh or SciPy."""
    return isinstance(dist, Distribution) or is_foreign(dist)


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _distributions(result: Any, block: Block) -> list[Any]:
    """Return a function's result as a list; raise unless it is one distribution, or one each."""
    dists = _listed(result)
    if not all(map(is_distribution, dists)):
        raise TypeError(
            f"The proposal for {block} returned {result!r:.60}, not a distribution. Return one, "
            "such as pm.Normal.dist(x, 1). To draw candidates yourself, use pm.proposals.Custom."
        )
    if len(dists) not in (1, len(block.unknowns)):
        raise ValueError(
            f"The proposal for {block} gives {len(dists)} distributions. Give one, or one for "
            "each variable."
        )
    return dists


def _fitted_to_block(dists: list[Any], block: Block) -> list[Distribution]:
    """Return a distribution for each variable, or a single one over all their elements."""
    unknowns = block.unknowns
    if len(dists) == 1 < len(unknowns):
        if as_distribution(dists[0]).shape == (sum(each.value.size for each in unknowns),):
            return [fitted(dists[0], unknowns)]
        dists = dists * len(unknowns)
    return [fitted(dist, [each]) for dist, each in zip(dists, unknowns, strict=True)]


def draws_in_python(dist: Distribution) -> bool:
    return bool(calls_in([dist.sample(CountNoise(placeholder("key", (), INT)))]))


class Conditional(Proposal):
    """Draws from `function(*current values)`, which returns a distribution for each variable.

    One distribution may serve them all: alike for each, or jointly over their elements. The
    function is compiled if it can run on expressions, and is otherwise called with numbers.
    """

    unconstrained = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def setup(self, block: Block) -> None:
        self.arguments = [placeholder(u.name, u.value.shape, u.value.dtype) for u in block.unknowns]
        try:
            inspect.signature(self.function).bind(*self.arguments)
        except TypeError as error:
            raise TypeError(
                f"The proposal must take one argument for each variable of its step ({block}): "
                f"{error}. Other variables of the model can be used by name."
            ) from None
        self.dists = [dist.map(block.target.resolve) for dist in self._traced(block)]
        if not self.dists:
            self.in_python = _InPython(_OnNumbers(self.function, block)).bind(block)

    def _traced(self, block: Block) -> list[Distribution]:
        """Return the distributions as expressions of the arguments, or none if that fails."""
        paths = trace(self.function, self.arguments)
        if len(paths) == 1:
            return _fitted_to_block(_distributions(paths[0][1], block), block)
        try:
            options = [_fitted_to_block(_distributions(x, block), block) for _, x in paths]
            columns = [list(column) for column in zip(*options, strict=True)]
        except (TypeError, ValueError):  # no chain may ever take the path at fault
            return []
        # Every branch is drawn from, and NumPy refuses the parameters of one that is not taken.
        if any(draws_in_python(dist) for column in columns for dist in column):
            return []
        return [Branches.dist([condition for condition, _ in paths], each) for each in columns]

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        if not self.dists:
            return self.in_python.propose(point, noise, turn)
        joint = len(self.dists) < len(self.arguments)

        def given(at: Point, values: list[Node]) -> list[Distribution]:
            bound = at.given(dict(zip(self.arguments, values, strict=True)))
            return [dist.map(bound.__getitem__) for dist in self.dists]

        def log_q(to: list[Node], dists: list[Distribution]) -> Node:
            pairs = zip(dists, [flatten(to)] if joint else to, strict=True)
            return sum((m.sum(dist.logp(value)) for dist, value in pairs), as_node(0.0))

        old = self.block.values(point)
        forward = given(point, old)
        new = [dist.sample(CountNoise(noise.key())) for dist in forward]
        new = unflatten(new[0], old) if joint else new
        candidate = self.block.candidate(point, new, noise)
        log_q_forward, log_q_reverse = log_q(new, forward), log_q(old, given(candidate.point, new))
        candidate.log_hastings += log_q_reverse - log_q_forward
        return candidate


class _Independent(Conditional):
    """The same distributions at every point."""

    def __init__(self, fixed: Any) -> None:
        self.fixed = fixed

    def function(self, *_: Any) -> Any:  # type: ignore[override]
        return self.fixed


class _OnNumbers(Callback):
    """Draws and Hastings terms from a function that needs numbers. It runs once per point."""

    def __init__(self, function: Callable[..., Any], block: Block) -> None:
        self.function, self.block = function, block
        self.likes = [unknown.value for unknown in block.unknowns]
        self._at = functools.lru_cache(_DISTRIBUTIONS_KEPT)(self._at_uncached)
        self._logq = functools.lru_cache(4 * _DISTRIBUTIONS_KEPT)(lambda *x: self._logqs([x])[0])
        self._shapes: dict[tuple[type, ...], list[Any]] = {}

    def _values(self, key: tuple[bytes, ...]) -> list[Any]:
        pairs = zip(key, self.likes, strict=True)
        return [np.frombuffer(raw, x.dtype).reshape(x.shape).copy()[()] for raw, x in pairs]

    def _at_uncached(self, key: tuple[bytes, ...]) -> list[tuple[Any, Any]]:
        """Return each distribution at a point, with the shape to draw from it."""
        dists = _distributions(self.function(*self._values(key)), self.block)
        kinds = tuple(type(getattr(dist, "dist", dist)) for dist in dists)
        ours = any(isinstance(dist, Distribution) for dist in dists)
        if ours or kinds not in self._shapes:  # checking one of SciPy's costs as much as using it
            fits = [self._known(dist) for dist in _fitted_to_block(dists, self.block)]
            self._shapes[kinds] = [dist.shape for dist in fits]
        shapes = self._shapes[kinds]
        dists *= len(shapes) // len(dists)
        if ours:
            dists = [x if is_foreign(x) else fit for x, fit in zip(dists, fits, strict=True)]
        return list(zip(dists, shapes, strict=True))

    def _known(self, dist: Distribution) -> Distribution:
        for node in inputs_of(dist.nodes()):
            if node.attr.default is None:
                raise TypeError(
                    f"The proposal for {self.block} uses the variable {node!r}, but also code that "
                    "needs numbers. Write it with the functions of pm.math."
                )
        return dist.map(lambda node: node if node.is_constant else as_node(node.eval()))

    def draw(self, rng: np.random.Generator, *values: Any) -> Any:
        drawn = [
            dist.draw_many(rng, 1, {})[0]
            if isinstance(dist, Distribution)
            else draw_foreign(dist, rng, shape)
            for dist, shape in self._at(tuple(x.tobytes() for x in values))
        ]
        if len(drawn) < len(values):
            parts = np.split(drawn[0], np.cumsum([x.size for x in values[:-1]]))
            return [part.reshape(x.shape) for part, x in zip(parts, values, strict=True)]
        return drawn if len(drawn) > 1 else drawn[0]

    def __call__(self, *rows: Array) -> Any:
        """Return each chain's Hastings term, given the current values and then the candidate's."""
        half = len(self.likes)
        keys = [tuple(x.tobytes() for x in row) for row in zip(*rows, strict=True)]
        moves = [move for key in keys for move in itertools.permutations([key[:half], key[half:]])]
        if all(x.dtype != FLOAT for x in self.likes):  # the same moves come up again and again
            logqs = np.array([self._logq(*move) for move in moves])
        else:
            logqs = self._logqs(moves)
        with np.errstate(invalid="ignore"):
            return logqs[::2] - logqs[1::2]

    def _logqs(self, moves: Sequence[tuple[Any, ...]]) -> Array:
        """Return the log-density of each move, which is the keys (to, given)."""
        totals, foreign = np.zeros(len(moves)), []
        for number, (to, given) in enumerate(moves):
            values = self._values(to)
            if len(dists := self._at(given)) < len(values):
                values = [np.concatenate([np.ravel(x) for x in values])]
            for (dist, _), x in zip(dists, values, strict=True):
                if isinstance(dist, Distribution):
                    totals[number] += np.sum(dist.logp(x).eval())
                else:
                    foreign.append((number, dist, x))
        if foreign:
            numbers, dists, values = map(list, zip(*foreign, strict=True))
            totals += np.bincount(numbers, total_logqs(dists, values), len(moves))
        return totals


class _InPython(Custom):
    def __init__(self, numeric: _OnNumbers) -> None:
        self.numeric, self.draw = numeric, numeric.draw

    def hastings(self) -> Callback:
        return self.numeric


def as_proposal(proposal: Any) -> Proposal:
    """Return any accepted form of `proposal=` as a `Proposal`."""
    if isinstance(proposal, Proposal):
        return proposal
    # PyMC's distributions have an `owner`; `sample` translates them with their model.
    if all(is_distribution(part) or hasattr(part, "owner") for part in _listed(proposal)):
        return _Independent(proposal)
    if callable(proposal) and not isinstance(proposal, type) and not hasattr(proposal, "rvs"):
        return Conditional(proposal)
    raise TypeError(
        f"{proposal!r} is not a proposal. Pass a distribution with its parameters, such as "
        "pm.Normal.dist(0, 1), a function from the current value to one, or an object such as "
        "pm.proposals.RandomWalk(scale=1.0)."
    )
