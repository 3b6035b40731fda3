"""Several discrete variables as one vector, with the children that they fix written out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.graph import INT, Node, inputs_of, placeholder
from ppmh.graph.sparsity import dependence
from ppmh.graph.traverse import substitute_into
from ppmh.model.joint import Joint, Unknown
from ppmh.proposals.base import unflatten


def typical(joint: Joint, unknown: Unknown) -> Node:
    """Return a variable's typical value given its parents. If they fix it, that is its value."""
    like = unknown.value
    return joint.rewritten(m.broadcast_to(m.cast(unknown.dist.typical(), like.dtype), like.shape))


class Elements:
    """Numbers the elements of the `leaders`, as those of `vector`.

    A follower keeps its distance from its typical value as its parents move. That is a change of
    coordinates with no Jacobian, so a move is exact whether or not the parents really fix it.
    """

    def __init__(
        self, joint: Joint, leaders: Sequence[Unknown], followers: Sequence[Unknown]
    ) -> None:
        self.leaders, self.coordinates = list(leaders), [x.coordinate for x in leaders]
        ends = np.cumsum([x.size for x in self.coordinates]).tolist()
        self.size = ends[-1]
        self.places = {
            x: slice(end - x.coordinate.size, end) for x, end in zip(leaders, ends, strict=True)
        }
        self.vector = placeholder("elements", (self.size,), INT)
        self._written = dict(
            zip(self.coordinates, unflatten(self.vector, self.coordinates), strict=True)
        )
        self.followers: dict[Unknown, Node] = {}  # each with its typical value
        self.distances: list[Node] = []
        waiting = {x.coordinate for x in followers}
        for unknown in followers:
            value = typical(joint, unknown)
            if waiting.isdisjoint(inputs_of([value])):  # re-centring can tie a parent to its child
                self.distances.append(placeholder("distance", value.shape, INT))
                self._written[unknown.coordinate] = self.distances[-1] + self.written([value])[0]
                self.followers[unknown] = value
            waiting.remove(unknown.coordinate)

    def written(self, nodes: Sequence[Node]) -> list[Node]:
        """Return these expressions in terms of `vector`, and of the followers' `distances`."""
        return substitute_into(nodes, self._written)

    def patterns(self, written: Sequence[Node]) -> list[Any]:
        """Return what each element of the expressions depends on.

        Where that is too much to list, a single row stands for the whole expression.
        """
        from scipy import sparse

        found = dependence(written, self.vector)
        everything = sparse.csr_array(np.ones((1, self.size), bool))
        return [everything if pattern is None else pattern for pattern in found]
