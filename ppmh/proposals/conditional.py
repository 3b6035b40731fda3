"""Proposals that are distributions, fixed or a function of the current value."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution, draw
from ppmh.graph import FLOAT, Node, Noise, Shape, as_node, placeholder
from ppmh.model.point import Point
from ppmh.proposals.base import Block, Candidate, Proposal, flatten, unflatten
from ppmh.proposals.custom import Custom
from ppmh.proposals.foreign import draw_foreign, is_foreign, logq_foreign


def fitted(dist: Distribution, like: Node, name: str) -> Distribution:
    """Return the distribution in a variable's shape; raise if it cannot propose its values."""
    if (dist.dtype == FLOAT) != (like.dtype == FLOAT):
        kinds = ("continuous", "discrete") if like.dtype == FLOAT else ("discrete", "continuous")
        raise ValueError(
            f"{name!r} is {kinds[0]}, but its proposal {type(dist).__name__} is {kinds[1]}. "
            f"Propose from a {kinds[0]} distribution."
        )
    try:
        dist.check_parameters()
        return dist.with_shape(dist.shape).with_shape(like.shape)
    except ValueError as error:
        raise ValueError(f"The proposal for {name!r} does not fit. {error}") from None


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


class Conditional(Proposal):
    """Draws from `function(*current values)`, which returns a distribution for each variable.

    One distribution may serve them all: alike for each, or jointly over their elements.
    """

    unconstrained = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def setup(self, block: Block) -> None:
        self.arguments = [placeholder(u.name, u.value.shape, u.value.dtype) for u in block.unknowns]
        try:
            dists = _listed(self.function(*self.arguments))
        except (TypeError, ValueError, IndexError, AttributeError):
            dists = []  # it needs numbers; a real fault shows when it gets them
        self.in_python: Proposal | None = None
        if dists and all(isinstance(dist, Distribution) for dist in dists):
            dists = [dist.map(block.target.resolve) for dist in dists]
            self.joint = self._is_joint(dists, dists[0].shape)
            likes = [flatten(self.arguments)] if self.joint else self.arguments
            names = [str(block)] if self.joint else [unknown.name for unknown in block.unknowns]
            self.dists = list(map(fitted, self._one_each(dists, likes), likes, names))
        else:
            self.in_python = Custom(self._draw, self._logq).bind(block)

    def _is_joint(self, dists: list[Any], shape: Shape) -> bool:
        total = sum(argument.size for argument in self.arguments)
        return len(dists) == 1 < len(self.arguments) and shape == (total,)

    def _one_each(self, dists: list[Any], likes: Sequence[Any]) -> list[Any]:
        if len(dists) not in (1, len(likes)):
            raise ValueError(
                f"The proposal for {self.block} returned {len(dists)} distributions. Return one "
                "for each variable."
            )
        return dists * (len(likes) // len(dists))

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        if self.in_python:
            return self.in_python.propose(point, noise, turn)

        def given(at: Point, values: list[Node]) -> list[Distribution]:
            bound = at.given(dict(zip(self.arguments, values, strict=True)))
            return [dist.map(bound.__getitem__) for dist in self.dists]

        def log_q(to: list[Node], dists: list[Distribution]) -> Node:
            pairs = zip(dists, [flatten(to)] if self.joint else to, strict=True)
            return sum((m.sum(dist.logp(value)) for dist, value in pairs), as_node(0.0))

        old = self.block.values(point)
        forward = given(point, old)
        new = [dist.sample(noise) for dist in forward]
        new = unflatten(new[0], old) if self.joint else new
        candidate = self.block.candidate(point, new, noise)
        log_q_forward, log_q_reverse = log_q(new, forward), log_q(old, given(candidate.point, new))
        candidate.log_hastings += log_q_reverse - log_q_forward
        return candidate

    def _from_numbers(self, values: Sequence[Any]) -> list[Any]:
        dists = self._one_each(_listed(self.function(*values)), values)
        for number, (dist, like) in enumerate(zip(dists, self.arguments, strict=True)):
            if isinstance(dist, Distribution):
                dists[number] = fitted(dist, like, str(like))
            elif not is_foreign(dist):
                raise TypeError(
                    f"The proposal for {like!r} returned {dist!r:.60}, not a distribution. Return "
                    "one, such as pm.Normal.dist(x, 1), or use pm.proposals.Custom."
                )
        return dists

    def _draw(self, rng: np.random.Generator, *values: Any) -> Any:
        drawn = [
            draw(dist, random_seed=rng)
            if isinstance(dist, Distribution)
            else draw_foreign(dist, rng, like.shape)
            for dist, like in zip(self._from_numbers(values), self.arguments, strict=True)
        ]
        return drawn if len(drawn) > 1 else drawn[0]

    def _logq(self, to: Any, given: Any) -> float:
        to, given = (to, given) if len(self.arguments) > 1 else ([to], [given])
        return sum(
            float(
                np.sum(
                    dist.logp(x).eval() if isinstance(dist, Distribution) else logq_foreign(dist, x)
                )
            )
            for dist, x in zip(self._from_numbers(given), to, strict=True)
        )


def as_proposal(proposal: Any) -> Proposal:
    """Return any accepted form of `proposal=` as a `Proposal`."""
    if isinstance(proposal, Proposal):
        return proposal
    if all(isinstance(part, Distribution) or is_foreign(part) for part in _listed(proposal)):
        return Conditional(lambda *_: proposal)
    if callable(proposal) and not isinstance(proposal, type):
        return Conditional(proposal)
    raise TypeError(
        f"{proposal!r} is not a proposal. Pass a distribution such as pm.Normal.dist(0, 1), a "
        "function from the current value to one, or an object from pm.proposals."
    )
