"""Candidates from a Hamiltonian path, in coordinates where the posterior is nearly N(0, I)."""

import math
from collections.abc import Mapping

from ppmh import math as m
from ppmh.graph import Node, Noise, as_node, gradient, loop
from ppmh.graph.noise import small_sine
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal, flatten
from ppmh.proposals.gradient.fit_recentring import recentring_probes
from ppmh.proposals.gradient.metric import Metric
from ppmh.proposals.gradient.tail_warp import Warp
from ppmh.proposals.gradient.warm_up import LARGEST_STEP, HamiltonianWarmUp
from ppmh.target.point import Point

_DIVERGENT_ERROR = 1000.0  # in energy, as in Stan and PyMC
_SMALL_STEPS_WHEN_TEMPERED = 0.5


class Hamiltonian(Proposal):
    """Hamiltonian Monte Carlo that adapts its metric, step size and path length.

    Each step of angle h kicks by tan(h/2), drifts by sin(h) and kicks again. That is a leapfrog
    step, and also the exact rotation of a standard normal: on a near-Gaussian posterior h
    reaches π/2, and one gradient gives a nearly independent draw.
    """

    recentres = True
    most_steps = 512

    def __init__(self, target_accept: float = 0.8) -> None:
        if not 0 < target_accept < 1:
            raise ValueError(f"target_accept is {target_accept}. It must lie between 0 and 1.")
        self.target_accept = target_accept

    def with_target_accept(self, target_accept: float) -> Proposal:
        return self.replace(target_accept=target_accept)

    def prepare_for_swaps(self, tuner: Tuner) -> None:
        """A point in a narrower mode must move too, or it never cools down."""
        tuner[self.caution] = _SMALL_STEPS_WHEN_TEMPERED

    def setup(self, block: Block) -> None:
        block.require_continuous(self)
        target = block.target
        log_density = sum((t.total for t in target.terms_of(block.coordinates)), as_node(0.0))
        self.gradients = gradient(log_density, block.coordinates)
        exact = flatten(self.gradients)
        # Any function of position keeps the path reversible, so a NaN need not stop a chain.
        self.gradient = m.where(m.isfinite(exact), exact, 0.0)
        block.cache(self.gradient)
        block.report(diverging=False, energy=math.nan, step_size=math.nan, n_steps=0)
        self.log_density = log_density
        self.metric, self.warp = Metric(block), Warp(block)
        self.step = block.setting(0.5)
        self.duration = block.setting(0.5)  # the path's mean angle
        self.jitter = block.setting(0.1)  # its relative half-range
        self.caution = block.setting(0.0)  # the share of paths that take much smaller steps
        self.lenient = block.setting(False)
        self.gain = block.setting(1.0)
        self.log_multiplier = block.setting(0.0, per_chain=True)
        self.per_chain = [self.log_multiplier, self.metric.own]
        self.per_chain += [self.metric.matrix] if self.metric.separate else []
        self._probes = recentring_probes(block, self.gradients)

    def _steps(self, noise: Noise) -> tuple[Node, Node]:
        """Return the number of steps, which all chains share, and this chain's angle."""
        stretch, care = noise.common().random(2)
        duration = self.duration * (1 + self.jitter * (2 * stretch - 1))
        # Rare paths with smaller steps enter and leave the narrow places that others cannot.
        shrink = m.where(
            care < self.caution, m.exp(-3.5 * m.square(care / self.caution) - 0.5), 1.0
        )
        count = m.minimum(m.ceil(duration / (self.step * m.maximum(shrink, 0.3))), self.most_steps)
        return count, m.minimum(duration / count, self.step * shrink) * m.exp(self.log_multiplier)

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        block, metric, warp = self.block, self.metric, self.warp
        count, angle = self._steps(noise)
        half = m.minimum(point[angle], LARGEST_STEP) / 2
        sine, cosine = small_sine(half), small_sine(math.pi / 2 - half)
        scale = point[metric.own] * m.where(self.lenient, point[angle] / (2 * half), 1.0)
        kick, drift = sine / cosine * scale, 2 * sine * cosine * scale

        def force(at: Point, position: Node) -> Node:
            return metric.pull(warp.gradient(position, at[self.gradient]))

        def leap(index: Node, state: list[Node]) -> list[Node]:
            warped = state[0] + metric.push(drift * state[1])
            position = warp.outward(warped)
            at = block.at(point, position, noise.fork(index))
            return [warped, state[1] + 2 * kick * force(at, position)]

        start, first = block.position(point), noise.standard_normal(block.size)
        state = [warp.inward(start), first + kick * force(point, start)]
        warped, velocity = loop(count - 1, state, leap)
        finish = warp.outward(warped + metric.push(drift * velocity))
        end = block.at(point, finish, noise)
        last = velocity + kick * force(end, finish)
        # The reverse path starts with velocity -last, and the map preserves volume in w.
        speed_gained = 0.5 * m.sum((last - first) * (last + first))
        # Far from the bulk, a good step has an energy error that is large but small beside the
        # gain in density. Early warm-up forgives that part; near the bulk there is none.
        excess = m.maximum(speed_gained - 3 * math.sqrt(block.size) - 5, 0.0)
        forgiven = m.where(self.lenient, 0.75 * excess, 0.0)
        log_hastings = warp.log_jacobian_change(start, finish) - speed_gained
        log_ratio = end.log_ratio(point)
        # A path that ends beyond a wall has not diverged, unless its speed blew up on the way.
        error = m.where(log_ratio == -math.inf, speed_gained, -(log_ratio + log_hastings))
        potential = -point.log_density - warp.log_jacobian_change(warp.centre, start)
        stats = {
            "diverging": ~(error < _DIVERGENT_ERROR),
            "energy": potential + 0.5 * m.sum(m.square(first)),
            "step_size": 2 * half,
            "n_steps": count,
        }
        return Candidate(point, end, log_hastings, stats=stats, tuning_bias=forgiven)

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        changed = self.log_multiplier + self.gain * (probability - self.target_accept)
        highest = m.log(LARGEST_STEP / self.step) + m.where(self.lenient, 10.0, 0.8)
        return {self.log_multiplier: m.minimum(changed, highest)}

    def watch(self, point: Point) -> dict[str, Node]:
        extra = {"gradient": point[self.gradient], "log_multiplier": point[self.log_multiplier]}
        return super().watch(point) | extra

    def probes(self) -> list[Node]:
        of_maps = [node for group in self._probes.values() for node in group]
        return [self.log_density, self.gradient, *of_maps]

    def warm_up(self, tuner: Tuner) -> Schedule:
        return HamiltonianWarmUp(self, tuner, self._probes).run()
