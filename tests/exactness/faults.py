"""Faults to patch into the real sampler. Each takes pytest's `monkeypatch`."""

from dataclasses import replace

from ppmh import math as m
from ppmh.distributions.transforms import Interval
from ppmh.engine.chains import Chains
from ppmh.graph import Noise, as_node
from ppmh.kernel import sweep as transition
from ppmh.model import reduction
from ppmh.proposals.elementwise.colouring import ColouredRows
from ppmh.proposals.gradient import leapfrog
from ppmh.proposals.gradient.reflection import Reflection
from ppmh.target.point import Point
from ppmh.target.recentring import Recentring


def _scale_hastings_term(monkeypatch, factor):
    rule = transition.acceptance_probability

    def faulty(log_target_ratio, log_hastings):
        return rule(log_target_ratio, factor and factor * log_hastings)

    monkeypatch.setattr(transition, "acceptance_probability", faulty)


def drop_hastings_term(monkeypatch):
    _scale_hastings_term(monkeypatch, 0)


def swap_proposal_densities(monkeypatch):
    _scale_hastings_term(monkeypatch, -1)


def drop_jacobian(monkeypatch):
    monkeypatch.setattr(Interval, "log_jacobian", lambda self, free: as_node(0.0))


def shrink_recentring_jacobian(monkeypatch):
    install = Recentring.install
    monkeypatch.setattr(Recentring, "install", lambda *arguments: 0.8 * install(*arguments))


def keep_stale_densities(monkeypatch):
    """A chain that moves keeps the terms of the point that it left."""
    choose = Point.choose

    def faulty(self, accepted, other):
        return choose(self, accepted, other).given({x: other[x] for x in self.layout.cached})

    monkeypatch.setattr(Point, "choose", faulty)


def give_two_chains_one_key(monkeypatch):
    start = Chains.start

    def faulty(self, *arguments):
        keys = self[self.plan.key]
        keys[-1] = keys[0]
        self[self.plan.key] = keys
        start(self, *arguments)

    monkeypatch.setattr(Chains, "start", faulty)


def repeat_noise_in_loops(monkeypatch):
    fork = Noise.fork
    monkeypatch.setattr(Noise, "fork", lambda self, index: fork(self, 0))


def count_terms_twice(monkeypatch):
    total = reduction.reduced_sum
    monkeypatch.setattr(reduction, "reduced_sum", lambda elements: 2 * total(elements))


def skip_the_paths_back(monkeypatch):
    """A retried path counts although a coarser one would have left its end."""
    first_stable = leapfrog.first_stable
    monkeypatch.setattr(
        leapfrog, "first_stable", lambda *x: replace(first_stable(*x), reversible=as_node(True))
    )


def bounce_too_softly(monkeypatch):
    """A path leaves a wall more slowly than it came, which loses volume."""
    kicked = Reflection.kicked

    def faulty(self, start, position, pull, before, after):
        velocity, bounced = kicked(self, start, position, pull, before, after)
        return velocity - (velocity - after) / 4, bounced

    monkeypatch.setattr(Reflection, "kicked", faulty)


def judge_rows_without_jacobians(monkeypatch):
    build = ColouredRows.__init__
    monkeypatch.setattr(ColouredRows, "__init__", lambda *arguments, **_: build(*arguments))


def walk_farther_up_than_down(monkeypatch):
    candidate = ColouredRows.candidate

    def faulty(self, point, values, colour):
        longer = values + m.maximum(values - point[self.variable], 0.0)
        return candidate(self, point, longer, colour)

    monkeypatch.setattr(ColouredRows, "candidate", faulty)
