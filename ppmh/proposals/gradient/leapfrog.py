"""Candidates from a Hamiltonian path, in coordinates where the posterior is nearly N(0, I)."""

import math
from collections.abc import Mapping
from typing import Any

from ppmh import math as m
from ppmh.graph import Node, Noise, as_node, gradient, loop, toposort
from ppmh.graph.noise import small_sine
from ppmh.proposals.adaptation.statistics import level_margin
from ppmh.proposals.base import Block, Candidate, Proposal, flatten
from ppmh.proposals.gradient import settings
from ppmh.proposals.gradient.fit_recentring import recentring_probes
from ppmh.proposals.gradient.metric import Metric
from ppmh.proposals.gradient.reflection import Reflection
from ppmh.proposals.gradient.retries import first_stable
from ppmh.proposals.gradient.tail_warp import Warp
from ppmh.target.point import Point


def _energy_gained(first: Node, last: Node) -> Node:
    return 0.5 * m.sum((last - first) * (last + first))


def _by_products(block: Block, wanted: list[Node]) -> list[Node]:
    """Return what is read at a path's end, and would be dear to compute there again."""
    layout, target = block.layout, block.target
    own, made = target.mask(block.coordinates), set(toposort(wanted))
    kept = [node for node in layout.dependents.of(own) if node in made]
    return kept + [node for node in layout.checks if target.mask([node]) & own]


class Leapfrog(Proposal):
    """The path, and the settings of it that warm-up adapts."""

    most_steps = settings.MOST_STEPS
    target_accept: float

    def setup(self, block: Block) -> None:
        block.require_continuous(self)
        target = block.target
        self.log_density = sum((term.total for term in target.terms), as_node(0.0))
        changing = sum((t.total for t in target.terms_of(block.coordinates)), as_node(0.0))
        gradients = gradient(changing, block.coordinates)
        exact = flatten(gradients)
        # Any function of position keeps the path reversible, so a NaN need not stop a chain.
        self.gradient = m.where(m.isfinite(exact), exact, 0.0)
        block.cache(self.gradient)
        self.known = _by_products(block, [changing, self.gradient])
        self.reflection = Reflection.of(block)
        self.penalised = as_node(False)
        if self.reflection and self.reflection.walls.are_finite:
            self.penalised = self.reflection.walls.excess > 0
            self.known.append(self.penalised)
        self.stages = block.setting(1)  # of `first_stable`
        block.report(diverging=False, energy=math.nan, step_size=math.nan, n_steps=0)
        self.metric, self.warp = Metric(block), Warp(block)
        self.step = block.setting(0.5)
        self.duration = block.setting(0.5)  # the path's mean angle
        self.jitter = block.setting(0.0)  # its relative half-range
        self.small_step_share = block.setting(0.0)
        self.relax_energy = block.setting(False)  # true while chains approach the bulk
        self.gain = block.setting(1.0)
        self.log_multiplier = block.setting(0.0, per_chain=True)  # of the step
        self.recentring_probes = recentring_probes(block, gradients)

    def divided(self, duration: Any, step: Any, xp: Any) -> tuple[Any, Any]:
        """Return the number and the angle of the steps of a path."""
        count = xp.minimum(xp.ceil(duration / step), self.most_steps)
        return count, xp.minimum(duration / count, step)

    def _steps(self, noise: Noise) -> tuple[Node, Node]:
        """Return the number of steps, which all chains share, and this chain's angle."""
        stretch, chance = noise.common().random(2)
        duration = self.duration * (1 + self.jitter * (2 * stretch - 1))
        # Rare paths with smaller steps enter and leave the narrow places that others cannot.
        log_shrink = math.log(settings.SMALLEST_SHRINK) * m.square(chance / self.small_step_share)
        shrink = m.where(chance < self.small_step_share, m.exp(log_shrink), 1.0)
        duration *= m.minimum(settings.MOST_EXTRA_COST * shrink, 1.0)
        count, angle = self.divided(duration, self.step * shrink, m)
        return count, angle * m.exp(self.log_multiplier)

    def _follow(self, start: Point, velocity: Node, count: Node, angle: Node, noise: Noise) -> Any:
        """Return the point and the velocity at the end of a path, and whether it bounced."""
        block, metric, warp = self.block, self.metric, self.warp
        half = m.minimum(angle, settings.LARGEST_STEP) / 2
        sine, cosine = small_sine(half), small_sine(math.pi / 2 - half)
        scale = start[metric.own] * m.where(self.relax_energy, angle / (2 * half), 1.0)
        kick, drift = sine / cosine * scale, 2 * sine * cosine * scale

        def force(at: Point, position: Node) -> Node:
            return metric.pull(warp.gradient(position, at[self.gradient]))

        def pull(position: Node, normal: Node) -> Node:
            return scale * metric.pull(warp.stretch(position) * normal)

        def leap(index: Node, state: list[Node]) -> list[Node]:
            warped = state[0] + metric.push(drift * state[1])
            position = warp.outward(warped)
            at = block.at(start, position, noise.fork(index))
            kicked, bounces = state[1] + 2 * kick * force(at, position), as_node(False)
            if self.reflection:
                kicked, bounces = self.reflection.kicked(start, position, pull, state[1], kicked)
            return [warped, kicked, state[2] | bounces]

        position = block.position(start)
        state = [warp.inward(position), velocity + kick * force(start, position), False]
        warped, velocity, bounced = loop(count - 1, state, leap)
        position = warp.outward(warped + metric.push(drift * velocity))
        end = block.at(start, position, noise)
        return end, velocity + kick * force(end, position), bounced

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        block, warp = self.block, self.warp
        count, angle = self._steps(noise)
        angle, first = point[angle], noise.standard_normal(block.size)
        here = [block.position(point), first, as_node(0.0), as_node(False)]
        here += [point[x] for x in self.known]

        def placed(position: Node, known: list[Node]) -> Point:
            at = block.at(point, position, noise)
            return at.given(dict(zip(self.known, known, strict=True)))

        def path(back: Node, last: list[Node], finer: Node) -> tuple[list[Node], Node]:
            pairs = zip([last[0], -last[1], *last[2:]], here, strict=True)
            position, velocity, _, _, *known = (m.where(back, *pair) for pair in pairs)
            start = placed(position, known)
            end, speed, bounced = self._follow(start, velocity, count * finer, angle / finer, noise)
            finish, log_ratio = block.position(end), end.log_ratio(start)
            # The reverse path starts with the opposite velocity. The map preserves volume in w.
            gained = _energy_gained(velocity, speed)
            log_hastings = warp.log_jacobian_change(position, finish) - gained
            # A path that ends beyond a wall has not failed, unless its speed blew up on the way.
            inside = m.isfinite(log_ratio) & ~end[self.penalised]
            error = m.where(inside, -(log_ratio + log_hastings), gained)
            reached = [finish, speed, log_hastings, bounced, *(end[x] for x in self.known)]
            return reached, ~(error < settings.FAILED_ERROR)

        outcome = first_stable(path, here, 1 if block.calls_python else self.stages)
        finish, last, log_hastings, bounced, *known = outcome.end
        end, speed_gained, start = placed(finish, known), _energy_gained(first, last), here[0]
        # Far from the bulk, a good step has an energy error that is large but small beside the
        # gain in density. Early warm-up forgives that part; near the bulk there is none.
        excess = m.maximum(speed_gained - 2 * level_margin(block.size), 0.0)
        forgiven = m.where(self.relax_energy, settings.FORGIVEN * excess, 0.0)
        log_ratio = end.log_ratio(point)
        beyond = (log_ratio == -math.inf) | end[self.penalised]
        error = m.where(beyond, speed_gained, -(log_ratio + log_hastings))
        potential = -point.log_density - warp.log_jacobian_change(warp.centre, start)
        stats = {
            "diverging": ~(error < settings.DIVERGENT_ERROR),
            "energy": potential + 0.5 * m.sum(m.square(first)),
            "step_size": m.minimum(angle, settings.LARGEST_STEP),
            "n_steps": count * outcome.work,
        }
        log_hastings = m.where(outcome.reversible, log_hastings, -math.inf)
        held = (outcome.work == 1) & ~stats["diverging"]
        notes = {"retried": outcome.work > 1, "beyond": beyond & held, "bounced": bounced & held}
        return Candidate(point, end, log_hastings, notes=notes, stats=stats, tuning_bias=forgiven)

    def learn(self, candidate: Candidate, probability: Node) -> Mapping[Node, Node]:
        notes, learned = candidate.notes, {}
        probability = m.where(notes["retried"], 0.0, probability)
        if self.reflection:  # a shorter step would end inside more often, but cost more
            credit, meetings = settings.WALL_CREDIT * self.target_accept, self.reflection.meetings
            probability = m.where(notes["beyond"], credit, probability)
            learned[meetings] = meetings + (notes["bounced"] | notes["beyond"])
        changed = self.log_multiplier + self.gain * (probability - self.target_accept)
        # A path's steps may be as small as half of `step`.
        highest = m.log(2 * settings.LARGEST_STEP / self.step)
        highest += m.where(self.relax_energy, settings.MOST_LOG_STRETCH, 0.0)
        return learned | {self.log_multiplier: m.minimum(changed, highest)}

    def watch(self, point: Point) -> dict[str, Node]:
        extra = {"gradient": point[self.gradient], "log_multiplier": point[self.log_multiplier]}
        extra["n_steps"] = point[self.block.layout.stats["n_steps"]]
        return super().watch(point) | extra

    def probes(self) -> list[Node]:
        of_maps = [node for group in self.recentring_probes.values() for node in group]
        return [self.log_density, self.gradient, *of_maps]
