"""Where each group lies, and how widely, given the unknowns that it shares with others.

The frame is a normal approximation. It takes the cheap terms, such as a hierarchy's prior, from
the graph, and in place of a group's black boxes it has a quadratic in their inputs. A move of the
shared unknowns that keeps each group's place in its frame is thus nearly a move on their marginal
posterior, whether the model is centred or not and the data strong or weak (Papaspiliopoulos,
Roberts and Sköld, 2007). A poor frame costs speed alone.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppmh import math as m
from ppmh.black_boxes.rows import inputs_by_row
from ppmh.graph import (
    FLOAT,
    Array,
    Node,
    as_node,
    descendants,
    gradient,
    loop,
    substitute,
    toposort,
)
from ppmh.graph import elementwise as ew
from ppmh.graph.control import CALL
from ppmh.graph.indexing import CONCATENATE
from ppmh.graph.linalg import cholesky, diagonal, solve_triangular
from ppmh.proposals.base import flatten
from ppmh.proposals.blockwise import settings
from ppmh.proposals.blockwise.grouping import Grouping
from ppmh.proposals.blockwise.mixtures import times
from ppmh.target.point import Point


@dataclass(frozen=True)
class Frame:
    """The map `root.T @ (x - anchor) / unit - shift` of each group, at one point."""

    anchor: Node
    unit: Node
    root: Node
    shift: Node

    def standardised(self, x: Node) -> Node:
        return m.sum(self.root * ((x - self.anchor) / self.unit)[..., None], 1) - self.shift

    def stretched(self, step: Node) -> Node:
        """Return a step in standardised coordinates as one in the groups' own."""
        return self.unit * solve_triangular(self.root, step[..., None], transposed=True)[..., 0]

    def placed(self, standard: Node) -> Node:
        return self.anchor + self.stretched(standard + self.shift)

    @property
    def log_volume(self) -> Node:
        """In units."""
        return -m.sum(m.log(diagonal(self.root)), -1)


class Frames:
    """The frames of the groups with these `members`, whose cheap terms sum to `cheap`."""

    def __init__(self, grouping: Grouping, groups: Array, members: Array, cheap: Node) -> None:
        block, (count, size) = grouping.block, members.shape
        self.members, self.inputs = members, _inputs(grouping, groups, members)
        self.anchor, self.unit = (
            block.setting(np.zeros(block.size)),
            block.setting(np.ones((count, size))),
        )
        self.in_use = block.setting(np.zeros(count, bool))  # or else the map only shifts and scales
        self.centres, self.slopes = (block.setting(np.zeros(self.inputs.shape)) for _ in range(2))
        self.curvatures = block.setting(np.zeros((*self.inputs.shape, self.inputs.shape[1])))
        offsets = self.inputs - self.centres
        surrogate = cheap + m.sum(offsets * (self.slopes - times(self.curvatures, offsets) / 2))
        slope = flatten(gradient(surrogate, block.coordinates))[members]
        is_lowest = grouping.levels[grouping.group_of] == 0

        def probe(axis: Node, slopes: list[Node]) -> list[Node]:
            """Take the slope at the anchor, and then one unit along each axis."""
            step = m.where(axis - 1 == np.arange(size), self.unit, 0.0)
            place = self.anchor + m.scatter_add(m.ravel(step), [members.ravel()], (block.size,))
            moved = {box: box for box in block.target.boxes}
            # A frame that depended on the groups that it moves would need a Jacobian.
            for x, span in grouping.spans.items():
                if (own := is_lowest[span].reshape(x.shape)).any():
                    new = place[span].reshape(x.shape)
                    moved[x] = new if own.all() else m.where(own, new, x)
            (found,) = substitute([slope], moved)
            return [m.where(axis == np.arange(size + 1), (found * self.unit)[..., None], slopes[0])]

        (slopes,) = loop(
            (size + 1) * m.any(self.in_use), [np.zeros((count, size, size + 1))], probe
        )
        falls = slopes[..., :1] - slopes[..., 1:]
        root = cholesky((falls + m.transpose(falls, (0, 2, 1))) / 2)
        shift = solve_triangular(root, slopes[..., :1])[..., 0]
        usable = self.in_use & m.all(m.isfinite(shift) & m.isfinite(m.log(diagonal(root))), -1)
        self._root = m.where(usable[:, None, None], root, np.eye(size))
        self._shift = m.where(usable[:, None], shift, 0.0)

    def at(self, point: Point) -> Frame:
        return Frame(self.anchor[self.members], self.unit, point[self._root], point[self._shift])


def _inputs(grouping: Grouping, groups: Array, members: Array) -> Node:
    """Return a row for each group, of the values by which it and its leaders feed its calls."""
    block, size = grouping.block, members.shape[1]
    own, led_by = grouping.members[groups], grouping.carries.T.tocsr()[groups] @ grouping.members
    nodes = _effects(grouping)
    chosen: list[list[int]] = [[] for _ in groups]
    start = block.size
    for node, reach in zip(nodes, grouping.reach(nodes), strict=True):
        if node in grouping.spans:
            span = grouping.spans[node]
            for group, element in zip(*led_by[:, span].nonzero(), strict=True):
                chosen[group].append(span.start + element)
        elif reach.shape[0] == node.size:
            # Rows of data may repeat one effect, so take no more than could be independent.
            seen = Counter[tuple[int, bytes]]()
            for group, element in zip(*(own @ reach.T).nonzero(), strict=True):
                key = (
                    group,
                    reach.indices[reach.indptr[element] : reach.indptr[element + 1]].tobytes(),
                )
                seen[key] += 1
                chosen[group] += [start + element] * (seen[key] <= size)
        start += node.size
    width = min(max(1, *map(len, chosen)), size + settings.MOST_SHARED_INPUTS)
    rows = [
        own if 0 < len(own) <= width else list(x) for own, x in zip(chosen, members, strict=True)
    ]
    table = np.array([row + [start] * (max(width, size) - len(row)) for row in rows])
    return flatten([*block.coordinates, *nodes, as_node(np.zeros(1))])[table]


def _effects(grouping: Grouping) -> list[Node]:
    """Go back from the boxes to coordinates, or to where a group's values meet shared ones.

    That is `mean + scale * z` in a non-centred model. A box's density is simple in such a value,
    and the value is linear in the group's, or its log is.
    """
    target, lowest = grouping.block.target, grouping.levels[grouping.group_of] == 0
    own = target.mask(x for x, span in grouping.spans.items() if lowest[span].any())
    everything = target.mask(grouping.spans)
    stack = list(grouping.boxes)
    costly = descendants(toposort(stack), stack)
    found, seen = [], set()
    while stack:
        if (node := stack.pop()) in seen or not target.mask([node]) & everything:
            continue
        seen.add(node)
        sources = [x for x, _ in inputs_by_row(node)] if node.op is CALL else node.inputs
        varying = [x for x in sources if target.mask([x])]
        ours = [x for x in varying if target.mask([x]) & own]
        meets = 0 < len(ours) < len(varying) and node.op is not CONCATENATE
        if not node.inputs or (meets and node.dtype == FLOAT and node not in costly):
            found.append(m.log(m.abs(node)) if _is_exponential(node, ours) else node)
        else:
            stack += varying
    return found


def _is_exponential(node: Node, ours: Sequence[Node]) -> bool:
    """Whether a node is a shared factor times the exponential of a group's value."""
    if node.op not in (ew.multiply, ew.divide):
        return False
    (factor,) = ours
    while (
        factor.op is not ew.exp
        and len(inputs := [x for x in factor.inputs if not x.is_constant]) == 1
    ):
        (factor,) = inputs
    return factor.op is ew.exp


def fit_quadratics(
    before: Array, after: Array, changes: Array, weights: Array
) -> tuple[Array, ...]:
    """Regress changes in log-density on moves of the inputs, shaped (group, input, move).

    Return centres, slopes and curvatures. A candidate tells the density's height exactly, whether
    it was accepted or not.
    """
    count, size, _ = before.shape
    weights = np.where(np.isfinite(changes * weights + (before + after).sum(axis=1)), weights, 0.0)
    centres = np.nan_to_num(np.median(before, axis=-1, keepdims=True))
    old, new = (np.where(weights[:, None] > 0, x - centres, 0.0) for x in (before, after))
    units = np.sqrt(
        np.square(old).mean(axis=-1) + np.square((new - old) * weights[:, None]).mean(axis=-1)
    )
    units = np.where(units > 0, units, 1.0)
    old, new, (i, j) = old / units[..., None], new / units[..., None], np.triu_indices(size)
    design = (
        np.hstack([new - old, new[:, i] * new[:, j] - old[:, i] * old[:, j]]) * weights[:, None]
    )
    wanted = np.where(weights > 0, changes * weights, 0.0)[..., None]
    gram = design @ design.mT + settings.RIDGE * np.eye(design.shape[1])
    solution = np.linalg.solve(gram, design @ wanted)[..., 0]
    curvatures = np.zeros((count, size, size))
    curvatures[:, i, j] = -solution[:, size:]
    curvatures += curvatures.mT.copy()
    # Only among the inputs that moved is the curvature known, and there it must not be negative.
    moved = (new != old).any(axis=-1)
    values, axes = np.linalg.eigh(curvatures * moved[:, None] * moved[..., None])
    curvatures -= (axes * np.minimum(values, 0.0)[:, None]) @ axes.mT
    return (
        centres[..., 0],
        solution[:, :size] / units,
        curvatures / units[:, None] / units[..., None],
    )
