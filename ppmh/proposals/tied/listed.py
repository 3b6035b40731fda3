"""Candidates from a list of a group's states, made before the run."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import INT, Array, Node, Noise, as_node
from ppmh.proposals.base import Block, Candidate
from ppmh.proposals.tied.sets import SetProposal, of_colour
from ppmh.target.point import Point

_EVEN_SHARE = 0.2  # of the candidates, since other unknowns may change the states' weights
_MODULUS = 1021  # keeps a hash exact as a float
_BARRIER = 1e12  # in the log ratio


class Listed(SetProposal):
    """An independence proposal for each set. One in a state that is not listed stays put.

    `states` has rows of elements. `log_weights` has those of each set's part of each row, in the
    column of any of its elements; -inf leaves that part out.
    """

    def __init__(
        self, members: Any, followers: Collection[str], states: Array, log_weights: Array
    ) -> None:
        super().__init__(members, followers)
        self.states, self.log_weights = states, log_weights

    def setup(self, block: Block) -> None:
        super().setup(block)
        members = self.members
        self.depth = (len(self.states) - 1).bit_length()
        padding = (0, 2**self.depth - len(self.states)), (0, 0)
        log_weights = self.log_weights[:, members.indices[members.indptr[:-1]]]
        log_weights = np.pad(log_weights, padding, constant_values=-np.inf)
        states = np.pad(self.states, padding)
        # A state is looked up by a hash, in whose order the list is kept.
        self.hashing = np.random.default_rng(0).integers(2**36, size=states.shape[1])
        hashes = (states % _MODULUS * self.hashing) @ members.T
        hashes = np.where(log_weights > -np.inf, hashes, np.inf)
        order = np.argsort(hashes, axis=0)
        self.hashes, log_weights = (np.take_along_axis(x, order, 0) for x in (hashes, log_weights))
        log_weights[:-1][self.hashes[:-1] == self.hashes[1:]] = -np.inf  # only the last is found
        owners = members.argmax(axis=0).ravel()
        self.table = np.take_along_axis(states, order[:, owners], 0)
        weights, is_listed = np.exp(log_weights - log_weights.max(axis=0)), log_weights > -np.inf
        self.chances = (1 - _EVEN_SHARE) * weights / weights.sum(axis=0)
        self.chances += _EVEN_SHARE * is_listed / is_listed.sum(axis=0)

    def passes_for(self, block: Block) -> int:
        return 2 * self.sets.count

    def colour(self, noise: Noise, turn: Node) -> Node:
        return turn // 2

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        sets, colour, current = self.sets, self.colour(noise, turn), self.values(point)
        own = of_colour(sets.by_slot(np.arange(self.members.shape[0]), 0), colour)
        slots = of_colour(sets.slots, colour)
        hashes = sets.gathered(current % _MODULUS * self.hashing, slots)
        drawn = found = as_node(np.zeros(sets.width, INT))
        for level in range(self.depth):  # both are binary searches
            halves = self.chances.reshape(2**level, 2, -1, self.chances.shape[1]).sum(axis=2)
            later = halves[:, 1] / np.maximum(halves.sum(axis=1), np.finfo(float).tiny)
            drawn = 2 * drawn + (noise.random(own.shape) < as_node(later)[drawn, own])
            middle = found + 2 ** (self.depth - 1 - level)
            found = m.where(as_node(self.hashes)[middle, own] <= hashes, middle, found)

        def state(number: Node) -> Node:
            listed = as_node(self.table)[sets.spread(number, colour), np.arange(current.size)]
            return m.where(slots < sets.width, listed, current)

        log_chances = m.log(self.chances)
        is_listed = sets.gathered(m.cast(state(found) != current, INT), slots) == 0
        # No candidate returns to a state off the list. Warm-up may leave one all the same.
        barrier = m.where(is_listed, 0.0, _BARRIER)
        log_hastings = log_chances[found, own] - log_chances[drawn, own] - barrier
        candidate = self.candidate(point, state(drawn), colour, noise, log_hastings)
        candidate.tuning_bias = barrier.reshape(as_node(candidate.log_hastings).shape)
        return candidate
