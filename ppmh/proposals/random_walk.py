"""The current value plus an increment, exactly as given."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.graph import FLOAT, Node, Noise, as_array
from ppmh.model.point import Point
from ppmh.proposals.base import Block, Candidate, Proposal, flatten, unflatten
from ppmh.proposals.conditional import fitted
from ppmh.proposals.custom import Custom
from ppmh.proposals.foreign import draw_foreign, is_foreign, logq_foreign


class RandomWalk(Proposal):
    """Adds a draw from `increment`, or a normal step with sd `scale` or covariance `cov`.

    A lopsided increment is corrected. Normal steps are rounded for integer variables. Several
    variables are treated as one vector. Nothing adapts.
    """

    unconstrained = False

    def __init__(self, increment: Any = None, *, scale: Any = None, cov: Any = None) -> None:
        if sum(option is not None for option in (increment, scale, cov)) > 1:
            raise ValueError("Give RandomWalk only one of an increment, `scale` and `cov`.")
        if not (increment is None or isinstance(increment, Distribution) or is_foreign(increment)):
            raise TypeError(
                f"RandomWalk's increment must be a distribution, not {increment!r}. For a normal "
                "step, write RandomWalk(scale=...)."
            )
        self.increment = increment
        self.scale = as_array(1.0 if scale is None else scale)
        if not (np.isfinite(self.scale) & (self.scale > 0)).all():
            raise ValueError(f"RandomWalk got scale={scale}. It must be positive and finite.")
        self.factor = None if cov is None else self._factor(np.atleast_2d(as_array(cov)))

    @staticmethod
    def _factor(cov: Any) -> Any:
        symmetric = cov.ndim == 2 and cov.shape == cov.T.shape and np.allclose(cov, cov.T)
        if not symmetric or np.linalg.eigvalsh(cov)[0] <= 0:
            raise ValueError(
                f"RandomWalk got cov={cov}. It must be symmetric and positive definite."
            )
        return np.linalg.cholesky(cov)

    def setup(self, block: Block) -> None:
        values = [unknown.value for unknown in block.unknowns]
        self.like = values[0] if len(values) == 1 else flatten(values)
        if isinstance(self.increment, Distribution):
            for unknown in block.unknowns:
                if unknown.value.dtype != self.like.dtype:
                    raise ValueError(f"{unknown.name!r} is discrete: give it a step of its own.")
            self.increment = fitted(self.increment.map(block.target.resolve), self.like, str(block))
        elif self.increment is not None:
            self.in_python = Custom(self._draw, self._logq).bind(block)
        elif self.factor is not None and len(self.factor) != self.like.size:
            raise ValueError(
                f"RandomWalk's cov has shape {self.factor.shape}, but {block} has "
                f"{self.like.size} elements. Give a square matrix of that size."
            )
        elif self.scale.shape != self.like.shape[self.like.ndim - self.scale.ndim :]:
            raise ValueError(
                f"RandomWalk's scale has shape {self.scale.shape}, but {block} has shape "
                f"{self.like.shape}. Give one number, or one per element."
            )

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        if is_foreign(self.increment):
            return self.in_python.propose(point, noise, turn)
        if self.increment is not None:
            step = self.increment.map(point.__getitem__).sample(noise)
        elif self.factor is not None:
            step = self.factor @ noise.standard_normal(self.like.size)
        else:
            step = self.scale * noise.standard_normal(self.like.shape)
        old = self.block.values(point)
        new = [
            x + (part if x.dtype == FLOAT else m.cast(m.rint(part), x.dtype))
            for x, part in zip(old, unflatten(m.ravel(step), old), strict=True)
        ]
        candidate = self.block.candidate(point, new, noise)
        if self.increment is not None:
            log_q_forward = self.increment.map(point.__getitem__).logp(step)
            log_q_reverse = self.increment.map(candidate.point.__getitem__).logp(-step)
            candidate.log_hastings += m.sum(log_q_reverse - log_q_forward)
        return candidate

    def _draw(self, rng: np.random.Generator, *values: Any) -> Any:
        step = np.ravel(draw_foreign(self.increment, rng, self.like.shape))
        parts = np.split(step, np.cumsum([np.size(x) for x in values[:-1]], dtype=int))
        new = [x + part.reshape(np.shape(x)) for x, part in zip(values, parts, strict=True)]
        return new if len(new) > 1 else new[0]

    def _logq(self, to: Any, given: Any) -> Any:
        if isinstance(to, tuple):
            to, given = (np.concatenate([np.ravel(x) for x in side]) for side in (to, given))
        return logq_foreign(self.increment, to - given)
