"""The fitted distribution inside the transition: its density, and moves that preserve it."""

import math
from dataclasses import fields

import numpy as np

from ppmh import math as m
from ppmh.graph import INT, Node, Noise, loop
from ppmh.graph.noise import small_sine
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block
from ppmh.proposals.gradient_free.history import History
from ppmh.proposals.gradient_free.surrogate.selection import Description, most_parts
from ppmh.proposals.gradient_free.surrogate.student_mixture import log_student, most_freedom
from ppmh.proposals.gradient_free.surrogate.transport import Straightening

_REACH = 10  # how many times their own range beyond the recent draws a candidate may lie


class Approximation:
    """A mixture of Student-t distributions, most of them behind a straightening map."""

    def __init__(self, block: Block) -> None:
        self.size = size = block.size
        self.room = most_parts(size)
        self.count = block.setting(0)
        self.centre, self.scale = block.setting(np.zeros(size)), block.setting(np.ones(size))
        self.reach = block.setting(np.zeros(size))
        plain = Straightening.identity(size).padded()
        self.map = Straightening(*(block.setting(getattr(plain, x.name)) for x in fields(plain)))
        self.unturn = block.setting(np.eye(size))
        self.centres = block.setting(np.zeros((self.room, size)))
        self.factors = block.setting(np.zeros((self.room, size, size)))
        self.whitenings = block.setting(np.zeros((self.room, size, size)))
        self.freedoms = block.setting(np.full(self.room, 2.0))
        self.log_constants = block.setting(np.zeros(self.room))  # weights included
        self.cumulative = block.setting(np.ones(self.room))
        self.straightened = block.setting(np.zeros(self.room, bool))

    def weigh(self, position: Node, noise: Noise | None = None) -> list[Node]:
        """Return the log-density, then a component drawn by its share and the place in it."""
        y = (position - self.centre) / self.scale
        straight, log_jacobian = self.map.forward(y, m)

        def add(k: Node, state: list[Node]) -> list[Node]:
            mapped = self.straightened[k]
            white = self.whitenings[k] @ (m.where(mapped, straight, y) - self.centres[k])
            own = log_student(m.sum(m.square(white)), self.freedoms[k], self.size, m)
            own += self.log_constants[k] + m.where(mapped, log_jacobian, 0.0)
            total = m.logaddexp(state[0], own)
            if noise is None:
                return [total]
            keep = noise.fork(k).random() < m.exp(own - total)
            return [total, m.where(keep, k, state[1]), m.where(keep, white, state[2])]

        starts = [-np.inf] if noise is None else [-np.inf, 0, np.zeros(self.size)]
        log_density, *rest = loop(self.count, starts, add)
        # Far candidates could only upset a simulator. Refusing both ways keeps the balance.
        return [m.where((m.abs(y) < self.reach).all(), log_density, np.nan), *rest]

    def _chi_squared(self, freedom: Node, with_size: Node, noise: Noise) -> Node:
        """Draw with an even number of degrees of freedom, plus the dimension if asked."""
        pairs = freedom / 2 + m.where(with_size, self.size // 2, 0)
        most = (most_freedom(self.size) + self.size) // 2
        total = 2 * m.sum(m.where(np.arange(most) < pairs, noise.standard_exponential(most), 0.0))
        if self.size % 2:
            total += m.where(with_size, m.square(noise.standard_normal()), 0.0)
        return total

    def move(self, own: Node, white: Node, angle: Node, afresh: Node, noise: Noise) -> Node:
        """Return an independent draw if `afresh`, or else a turn from the place that `weigh` gave.

        A Student-t is a normal of random width. A turn draws the component and the width given
        the position, then rotates towards a new draw from that normal. So both moves are
        reversible under this distribution q: their term is log q(position) - log q(candidate).
        """
        any_part = m.sum(m.cast(noise.random() > self.cumulative, INT))
        part = m.where(afresh, any_part, own)
        freedom = self.freedoms[part]
        squares = freedom + m.where(afresh, 0.0, m.sum(m.square(white)))
        width = m.sqrt(squares / self._chi_squared(freedom, ~afresh, noise))
        kept = m.where(afresh, 0.0, small_sine(math.pi / 2 - angle))
        white = kept * white + m.sqrt(1 - kept**2) * width * noise.standard_normal(self.size)

        def colour(k: Node, state: list[Node]) -> list[Node]:
            return [m.where(k == part, self.centres[k] + self.factors[k] @ white, state[0])]

        (drawn,) = loop(self.count, [np.zeros(self.size)], colour)
        y = m.where(self.straightened[part], self.map.backward(drawn, self.unturn), drawn)
        return self.centre + self.scale * y

    def install(self, tuner: Tuner, found: Description, history: History) -> None:
        parts = found.parts
        padded = parts + parts[-1:] * (self.room - len(parts))
        # The inverses come first: if one fails, the earlier fit must be left whole.
        whitenings, unturn = [part.whitening for part in padded], np.linalg.inv(found.map.turn)
        tuner[self.whitenings], tuner[self.unturn] = np.array(whitenings), unturn
        tuner[self.count], tuner[self.centre] = len(parts), found.centre
        tuner[self.scale] = found.scale
        places = found.standardised(history.recent["position"])
        furthest = np.abs(np.vstack([places, *(part.centre for part in found.guards)])).max(axis=0)
        # An exact fit knows its tails, and bends of bends make them very long.
        trusted = found.is_exact and found.map.bent.any()
        tuner[self.reach] = _REACH ** (3 if trusted else 1) * np.maximum(furthest, 2.0)
        for name, value in vars(found.map.padded()).items():
            tuner[getattr(self.map, name)] = value
        tuner[self.centres] = np.array([part.centre for part in padded])
        tuner[self.factors] = np.array([part.factor for part in padded])
        tuner[self.freedoms] = np.array([part.freedom for part in padded], float)
        tuner[self.straightened] = np.array([part.straightened for part in padded])
        tuner[self.log_constants] = np.array([x.log_constant + math.log(x.weight) for x in padded])
        cumulative = np.cumsum([part.weight for part in padded])
        tuner[self.cumulative] = np.where(np.arange(self.room) < len(parts) - 1, cumulative, 1.0)
