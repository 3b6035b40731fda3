"""The current value plus an increment, exactly as given."""

from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.transforms import Circular, circular
from ppmh.graph import FLOAT, Array, Node, Noise, as_array
from ppmh.graph.count_noise import CountNoise
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal, flatten, unflatten
from ppmh.proposals.given.from_distribution import fitted, is_distribution, require_free_elements
from ppmh.target.point import Point

_STRETCH_GAINS, _STRETCH_WINDOW = (4.0,) * 7 + (1.5,) * 3, 20
_TOO_BOLD, _TOO_TIMID = 0.1, 0.7  # acceptance rates


class RandomWalk(Proposal):
    """Adds a draw from `increment`, or a normal step with sd `scale` or covariance `cov`.

    A lopsided increment is corrected. Normal steps are rounded for integer variables. Angles
    wrap. Several variables are treated as one vector. Nothing adapts.
    """

    unconstrained = False
    tempered = False
    stretch: Any = 1

    def __init__(self, increment: Any = None, *, scale: Any = None, cov: Any = None) -> None:
        if sum(option is not None for option in (increment, scale, cov)) > 1:
            raise ValueError("Give RandomWalk only one of an increment, `scale` and `cov`.")
        if not (increment is None or is_distribution(increment)):
            raise TypeError(
                f"RandomWalk's increment must be a distribution, not {increment!r}. For a normal "
                "step, write RandomWalk(scale=...)."
            )
        self.increment = increment
        self.scale = as_array(1.0 if scale is None else scale)
        if not (np.isfinite(self.scale) & (self.scale > 0)).all():
            raise ValueError(f"RandomWalk got scale={scale}. It must be positive and finite.")
        self.cov = None if cov is None else self._checked(np.atleast_2d(as_array(cov)))

    @staticmethod
    def _checked(cov: Any) -> Any:
        symmetric = cov.ndim == 2 and cov.shape == cov.T.shape and np.allclose(cov, cov.T)
        if not symmetric or np.linalg.eigvalsh(cov)[0] <= 0:
            raise ValueError(
                f"RandomWalk got cov={cov}. It must be symmetric and positive definite."
            )
        return cov

    @property
    def adapts(self) -> bool:
        return isinstance(self.stretch, Node)

    def at_temperature(self) -> Proposal:
        """A walk that suits one mode would need thousands of steps to cross a hot rung."""
        return self.replace(tempered=True)

    def setup(self, block: Block) -> None:
        # An increment of counts cannot be stretched and keep its density.
        if self.tempered and (
            self.increment is None or {x.dtype for x in block.coordinates} == {FLOAT}
        ):
            self.stretch = block.setting(1.0)
        values = [unknown.value for unknown in block.unknowns]
        self.like = values[0] if len(values) == 1 else flatten(values)
        if self.increment is None:
            require_free_elements(block.unknowns)
        if self.increment is not None:
            self.increment = fitted(self.increment, block.unknowns).map(block.target.resolve)
        elif self.cov is not None and len(self.cov) != self.like.size:
            raise ValueError(
                f"RandomWalk's cov has shape {self.cov.shape}, but {block} has "
                f"{self.like.size} elements. Give a square matrix of that size."
            )
        elif self.scale.ndim > max(self.like.ndim, 1) or any(
            have not in (1, want)
            for have, want in zip(self.scale.shape[::-1], (*self.like.shape[::-1], 1), strict=False)
        ):
            raise ValueError(
                f"RandomWalk's scale has shape {self.scale.shape}, but {block} has shape "
                f"{self.like.shape}. Give one number, or one per element."
            )

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        if self.increment is not None:
            step = self.increment.map(point.__getitem__).sample(CountNoise(noise.key()))
        elif self.cov is not None:
            step = np.linalg.cholesky(self.cov) @ noise.standard_normal(self.like.size)
        else:
            step = self.scale * noise.standard_normal(self.like.shape)
        old = self.block.values(point)
        new = [
            x + (part if x.dtype == FLOAT else m.cast(m.rint(part), x.dtype))
            for x, part in zip(old, unflatten(m.ravel(self.stretch * step), old), strict=True)
        ]
        for i, unknown in enumerate(self.block.unknowns):
            if isinstance(unknown.variable.transform_for(unknown.dist), Circular):
                new[i] = circular.backward(new[i])  # or the seam would be a wall
        candidate = self.block.candidate(point, new, noise)
        if self.increment is not None:
            log_q_forward = self.increment.map(point.__getitem__).logp(step)
            log_q_reverse = self.increment.map(candidate.point.__getitem__).logp(-step)
            candidate.log_hastings += m.sum(log_q_reverse - log_q_forward)
        return candidate

    def diagnose(self, accepted: Array) -> dict[str, str]:
        """Suggest a better scale if the acceptance rate is far from useful."""
        advice, rate, size = super().diagnose(accepted), accepted.mean(), self.block.size
        if _TOO_BOLD <= rate <= _TOO_TIMID or accepted.size < 100:
            return advice
        is_discrete = any(x.dtype != FLOAT for x in self.block.coordinates)
        if is_discrete and (rate > _TOO_TIMID or self.increment is not None):
            return advice
        from scipy.special import stdtrit

        # On a round normal in d dimensions, a normal step of scale s is accepted with probability
        # 2 P(t < -s √d / 2), where t is Student's with d degrees of freedom.
        seen = np.clip(rate, 0.5 / accepted.size, 1 - 0.5 / accepted.size)
        factor = stdtrit(size, (0.234 + 0.15 / size) / 2) / stdtrit(size, seen / 2)
        if self.increment is not None:
            fix = f"Multiply its increments by about {factor:.2g}"
        elif self.cov is not None:
            fix = f"Multiply `cov` by about {factor**2:.2g}"
        elif self.scale.ndim:
            fix = f"Multiply `scale` by about {factor:.2g}"
        else:
            fix = f"Try scale={float(f'{self.scale * factor:.2g}'):g}"
        return advice | {
            "acceptance": f"The random walk on {self.block!s:.200} has an acceptance rate of "
            f"{rate:.1%}, so its steps are too {'large' if rate < _TOO_BOLD else 'small'}; about "
            f"20 to 40% works best. {fix}, or leave out the proposal to have it tuned."
        }

    def warm_up(self, tuner: Tuner) -> Schedule:
        if not self.adapts:
            yield from super().warm_up(tuner)
            return
        for gain in _STRETCH_GAINS:
            excess = (yield _STRETCH_WINDOW)["accepted"].mean() - (0.234 + 0.2 / self.block.size)
            if tuner.rung:  # the cold rung walks as the user asked
                tuner[self.stretch] = max(1.0, tuner[self.stretch] * np.exp(gain * excess))
