"""A walk on a few continuous unknowns that carries hidden counts along with their means.

In an N-mixture the counts pin down their rate, and with the data they pin down the chance of
being seen. Steps that hold either side fixed creep along the ridge between the two.
"""

import numpy as np

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.graph import FLOAT, INT, Node, Noise, inputs_of
from ppmh.graph import elementwise as ew
from ppmh.model.joint import Role
from ppmh.proposals.adaptation.schedule import Schedule, Tuner
from ppmh.proposals.base import Block, Candidate, Proposal, flatten, unflatten
from ppmh.proposals.choice import Choice
from ppmh.target.point import Point

_MOST_COORDINATES = 8
_WINDOWS, _ACCEPTANCE = 12, 0.3


def _mean(dist: Distribution) -> Node | None:
    """Return what a count's typical value is rounded from."""
    value = dist.typical() if dist.dtype != FLOAT and not dist.has_user_code else None
    if value is None or value.op is not ew.CAST or value.inputs[0].op is not ew.rint:
        return None
    return value.inputs[0].inputs[0]


def _gain(before: Node, after: Node, dither: Node) -> Node:
    """Round both ends alike, so that the way back loses just as much."""
    return m.floor(after + dither) - m.floor(before + dither)


def carry_counts(choice: Choice) -> None:
    """Add the walk for each count that has continuous unknowns both above it and in its data."""
    continuous = set(choice.variables) - choice.costly
    for node in choice.variables:
        if node in choice.costly or _mean(choice.model.variables[node].dist) is None:
            continue
        target = choice.target
        unknown = target.unknowns[node]
        if (mean := _mean(unknown.dist)) is None:
            continue
        data = [
            x.elements for x in target.terms_of([unknown.coordinate]) if x.role is Role.LIKELIHOOD
        ]
        few = {
            x.coordinate: own
            for own, x in target.unknowns.items()
            if own in continuous and own.dtype == FLOAT and own.size <= _MOST_COORDINATES
        }
        above, below = ({x for x in inputs_of(each) if x in few} for each in ([mean], data))
        moving = [own for x, own in few.items() if x in above | below]
        if above and below - above and sum(x.size for x in moving) <= _MOST_COORDINATES:
            choice.add([*moving, node], Carry())


class Carry(Proposal):
    """The block's last variable is the count. It gains what its mean does, rounded at random."""

    recentres = True  # it can do with any coordinates
    tries_neighbours = True
    passes = 4

    def setup(self, block: Block) -> None:
        *self.moving, self.count = block.coordinates
        self.mean = block.target.rewritten(m.as_node(_mean(block.unknowns[-1].dist)))
        if self.count in set(inputs_of([self.mean])):  # re-centring can bring that about
            self.mean = m.as_node(0.0)
        self.factor = block.setting(0.05 * np.eye(sum(x.size for x in self.moving)))

    def propose(self, point: Point, noise: Noise, turn: Node) -> Candidate:
        position = flatten([point[x] for x in self.moving])
        position += self.factor @ noise.standard_normal(position.shape)
        moved = point.moved(dict(zip(self.moving, unflatten(position, self.moving), strict=True)))
        gain = _gain(point[self.mean], moved[self.mean], noise.random(self.count.shape))
        return Candidate(point, moved.moved({self.count: point[self.count] + m.cast(gain, INT)}))

    def watch(self, point: Point) -> dict[str, Node]:
        return {"position": flatten([point[x] for x in self.moving])}

    def warm_up(self, tuner: Tuner) -> Schedule:
        """Take the shape of the steps from the later half of the draws so far."""
        windows, scale = [], 1.0
        for _ in range(_WINDOWS):
            window = yield 100
            windows.append(window["position"])
            draws = np.concatenate(windows[len(windows) // 2 :], axis=1)
            draws = (draws - draws.mean(axis=1, keepdims=True)).reshape(-1, draws.shape[2])
            scale *= np.exp(2 * (window["accepted"].mean() - _ACCEPTANCE))
            if len(draws) > 2 * draws.shape[1] and np.isfinite(draws).all():
                tuner[self.factor] = scale * np.linalg.qr(draws, "r").T / np.sqrt(len(draws))
