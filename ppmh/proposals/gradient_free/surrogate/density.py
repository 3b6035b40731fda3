"""The fitted distribution inside the transition: its density, and moves that preserve it."""

import math

import numpy as np

from ppmh import math as m
from ppmh.graph import INT, Array, Node, Noise, loop
from ppmh.graph.noise import small_sine
from ppmh.proposals.adaptation.schedule import Tuner
from ppmh.proposals.base import Block
from ppmh.proposals.gradient_free import settings
from ppmh.proposals.gradient_free.surrogate.selection import SurrogateFit, most_parts
from ppmh.proposals.gradient_free.surrogate.student_mixture import log_student, most_freedom
from ppmh.proposals.gradient_free.surrogate.transport import TransportMap


class Surrogate:
    """A mixture of Student-t distributions, some of them behind a transport map."""

    def __init__(self, block: Block) -> None:
        self.size = size = block.size
        self.room = most_parts(size)
        self.count = block.setting(0)
        self.lowest, self.highest = block.setting(np.zeros(size)), block.setting(np.zeros(size))
        plain = TransportMap.standardising(np.zeros(size), np.ones(size))
        self.map = TransportMap(*map(block.setting, vars(plain).values()))
        self.unturn = block.setting(np.eye(size))
        self.centres = block.setting(np.zeros((self.room, size)))
        self.factors = block.setting(np.zeros((self.room, size, size)))
        self.whitenings = block.setting(np.zeros((self.room, size, size)))
        self.freedoms = block.setting(np.full(self.room, 2.0))
        self.log_constants = block.setting(np.zeros(self.room))  # weights included
        self.cumulative = block.setting(np.ones(self.room))
        self.mapped = block.setting(np.zeros(self.room, bool))

    def weigh(self, position: Node, noise: Noise | None = None) -> list[Node]:
        """Return the log-density, then a component drawn by its share and the place in it."""
        image, log_jacobian = self.map.forward(position, m)

        def add(k: Node, state: list[Node]) -> list[Node]:
            mapped = self.mapped[k]
            white = self.whitenings[k] @ (m.where(mapped, image, position) - self.centres[k])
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
        within = ((position > self.lowest) & (position < self.highest)).all()
        return [m.where(within, log_density, np.nan), *rest]

    def _chi_squared(self, freedom: Node, with_size: Node, noise: Noise) -> Node:
        """Draw with an even number of degrees of freedom, plus the dimension if asked."""
        pairs = freedom / 2 + m.where(with_size, self.size // 2, 0)
        most = (most_freedom(self.size) + self.size) // 2
        total = 2 * m.sum(m.where(np.arange(most) < pairs, noise.standard_exponential(most), 0.0))
        if self.size % 2:
            total += m.where(with_size, m.square(noise.standard_normal()), 0.0)
        return total

    def move(self, own: Node, white: Node, angle: Node, independent: Node, noise: Noise) -> Node:
        """Return an independent draw, or else a pCN move from what `weigh` gave.

        A Student-t is a normal of random width. pCN draws the component and the width given
        the position, then rotates towards a new draw from that normal. So both moves are
        reversible under this distribution q: their term is log q(position) - log q(candidate).
        """
        any_part = m.sum(m.cast(noise.random() > self.cumulative, INT))
        part = m.where(independent, any_part, own)
        freedom = self.freedoms[part]
        squares = freedom + m.where(independent, 0.0, m.sum(m.square(white)))
        width = m.sqrt(squares / self._chi_squared(freedom, ~independent, noise))
        kept = m.where(independent, 0.0, small_sine(math.pi / 2 - angle))
        white = kept * white + m.sqrt(1 - kept**2) * width * noise.standard_normal(self.size)

        def colour(k: Node, state: list[Node]) -> list[Node]:
            return [m.where(k == part, self.centres[k] + self.factors[k] @ white, state[0])]

        (drawn,) = loop(self.count, [np.zeros(self.size)], colour)
        return m.where(self.mapped[part], self.map.backward(drawn, self.unturn), drawn)

    def install(self, tuner: Tuner, fit: SurrogateFit, recent: Array) -> None:
        """Make the transition use this fit, within reach of the recent positions."""
        parts = fit.parts + fit.parts[-1:] * (self.room - len(fit.parts))
        # The inverses come first: if one fails, the earlier fit must be left whole.
        whitenings, unturn = [part.whitening for part in parts], np.linalg.inv(fit.map.turn)
        tuner[self.whitenings], tuner[self.unturn] = np.array(whitenings), unturn
        for name, value in vars(fit.map).items():
            tuner[getattr(self.map, name)] = value
        weights = np.cumsum([part.weight for part in fit.parts])
        tuner[self.count] = len(weights)
        tuner[self.cumulative] = np.append(weights / weights[-1], np.ones(self.room - len(weights)))
        tuner[self.log_constants] = np.array([x.log_constant for x in parts]) - np.log(weights[-1])
        tuner[self.centres] = np.array([part.centre for part in parts])
        tuner[self.factors] = np.array([part.factor for part in parts])
        tuner[self.freedoms] = np.array([part.freedom for part in parts], float)
        tuner[self.mapped] = np.array([part.mapped for part in parts])
        # Reach is measured from the draws and from the modes that they have left.
        plain = [(x.centre, np.linalg.norm(x.factor, axis=1)) for x in fit.parts if not x.mapped]
        edges = [centre + side * scale for centre, scale in plain for side in (-1, 1)]
        places = np.vstack([recent.reshape(-1, self.size), *edges])
        tuner[self.lowest] = places.min(axis=0) - settings.REACH * np.ptp(places, axis=0)
        tuner[self.highest] = places.max(axis=0) + settings.REACH * np.ptp(places, axis=0)
