"""The joint density as a compiled function of one vector: real coordinates, then integers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmh import math as m
from ppmh.black_boxes.forgiving import Forgiving
from ppmh.compiler import Entry, Machine, Program, lane_width
from ppmh.graph import BOOL, FLOAT, INT, Array, Node, as_node, gradient, placeholder, substitute
from ppmh.graph.control import KEY, LIVE
from ppmh.graph.rewrites import cost
from ppmh.graph.traverse import descendants, toposort
from ppmh.model import Model
from ppmh.model.joint import Role, Term
from ppmh.model.reduction import reduce
from ppmh.proposals.base import Block, flatten, unflatten
from ppmh.proposals.elementwise.summed_out import summable
from ppmh.proposals.gradient.fit_recentring import Probes, recentring_probes
from ppmh.search.space import Space
from ppmh.target.build import recentre
from ppmh.target.point import Point
from ppmh.target.state import StateLayout
from ppmh.target.target import Target

_WORKSPACE = 1 << 22  # bytes in one machine, which then stays near the processor
CALLS_AT_ONCE = 64  # of a black box
_WORTH_THREADS = 3e6  # additions
_CALLING = {LIVE: as_node(True), KEY: as_node(0)}  # for a box that a bound or a curvature needs


def _target(model: Model) -> Target:
    """Re-centre all but the arguments of black boxes, whose curvature would cost calls."""
    plain = Target.of(model, {node for node in model.free_RVs if node.dtype == FLOAT})
    reduced = reduce(plain)
    free = [x for x, u in reduced.unknowns.items() if u.unconstrained]
    free = [x for x in free if not reduced.is_costly([reduced.unknowns[x].coordinate])]
    recentred = recentre(plain, free)
    return reduced if recentred is plain else reduce(recentred)


def _total(terms: Iterable[Term]) -> Node:
    return sum((term.total for term in terms), as_node(0.0))


class _CheapSpace(Space):
    """The terms that call no black box, summed over discrete unknowns that are in no others."""

    def __init__(self, whole: Target, costly: Sequence[Term]) -> None:
        super().__init__(
            replace(whole, terms=[t for t in whole.terms if t not in costly], boxes=())
        )
        used = whole.mask(term.total for term in costly)
        cheap = (u for u in whole.unknowns.values() if not whole.bits[u.coordinate] & used)
        self.summed, self.settings = summable(self.layout, cheap), {}
        gone = {*self.coordinates, *(each.variable for each in self.summed)}
        self.held = [x for x in whole.coordinates if x not in gone and x.size]


class Integrand:
    """The programs of one model. Its log-density is a cheap part plus a part that calls boxes."""

    def __init__(self, model: Model) -> None:
        self.target = target = _target(model)
        after_boxes = descendants(toposort(t.total for t in target.terms), target.boxes)
        self._costly = [term for term in target.terms if term.total in after_boxes]
        self.space = space = _CheapSpace(target, self._costly)
        self.parts = [*space.coordinates, *space.held]
        self.reals, self.size = space.size, sum(x.size for x in self.parts)
        self.vector, self.live = placeholder("vector", (self.size,)), placeholder("live", (), BOOL)
        self.is_noisy = any(box.attr.noisy for box in target.boxes)
        self.has_gradient = bool(self.reals) and Space(target).has_gradient

    def _program(self, varying: Sequence[Node], records: Sequence[Node]) -> Program:
        return Program(varying, list(self.target.settings), [Entry(records=records)], lane_width(8))

    def _log_densities(self, sloped: bool) -> Program:
        space, position = self.space, placeholder("position", (self.reals,))
        cheap, slope, likeliest = space.at(position, self.live, sloped)
        known = dict(zip(space.coordinates, unflatten(position, space.coordinates), strict=True))
        known |= {each.variable: x for each, x in zip(space.summed, likeliest, strict=True)}
        point = Point(space.layout, known | {LIVE: self.live})
        # Angles are integrated over one turn, so they need no shares of several.
        extra = -sum(point[u.transform.log_winding(u.coordinate)].sum() for u in space.unknowns)
        costly = point[_total(self._costly)]
        slopes = [slope + gradient(costly + extra, [position])[0]] if sloped else []
        integers = unflatten(self.vector[self.reals :], space.held)
        given = {x: m.cast(part, x.dtype) for x, part in zip(space.held, integers, strict=True)}
        given[position] = self.vector[: self.reals]
        given |= {x: as_node(np.zeros(x.shape, x.dtype)) for x in self.target.bits if not x.size}
        records = substitute([cheap + extra, costly, *slopes], given)
        return self._program([self.vector, self.live, KEY], records)

    @cached_property
    def heights(self) -> Program:
        """Records the cheap and the costly part of the log-density."""
        return self._log_densities(False)

    @cached_property
    def slopes(self) -> Program:
        """Records the same, and the gradient of their sum in the real coordinates."""
        return self._log_densities(True)

    @cached_property
    def work(self) -> int:
        """About how many additions take as long as one evaluation."""
        return cost(*self.heights.entries[0].records)

    @cached_property
    def reading(self) -> tuple[dict[Node, Node], Program]:
        """Each unknown's input, and a program from those to the coordinates of the target.

        It first records the vector, and `sample_stats["lp"]` less the costly part.
        """
        target, inputs, known = self.target, {}, dict(_CALLING)
        for unknown in target.parents_first(target.unknowns.values()):
            x = unknown.coordinate
            inputs[unknown.variable.node], free = target.inverse(unknown)
            (known[x],) = substitute([free], known | {x: as_node(np.zeros(x.shape, x.dtype))})
        own = _total(t for t in self.space.target.terms if t.role is not Role.JACOBIAN)
        own -= _total(t for t in self._costly if t.role is Role.JACOBIAN)
        vector = flatten([as_node(np.zeros(0)), *(m.cast(x, FLOAT) for x in self.parts)])
        records = [vector, own]
        records += target.coordinates if target.recentrings else []
        return inputs, self._program(list(inputs.values()), substitute(records, known))

    @cached_property
    def probing(self) -> tuple[Probes, Program]:
        """What `Recentrer` reads, and a program that records it."""
        target = self.target
        block = Block(StateLayout(target), [target.unknowns[x] for x in target.recentrings])
        probes = recentring_probes(block, gradient(_total(target.terms), block.coordinates))
        probes = {each: substitute(nodes, _CALLING) for each, nodes in probes.items()}
        records = list(dict.fromkeys(node for nodes in probes.values() for node in nodes))
        return probes, self._program(self.target.coordinates, records)


@dataclass
class Evaluator:
    """An integrand in one run, with the `settings` of its re-centring."""

    integrand: Integrand
    rng: np.random.Generator
    route: Callable[[Machine], None]
    pool: Executor
    threads: int
    settings: dict[Node, Array]

    def run(self, program: Program, inputs: Mapping[Node, Array], count: int) -> list[Array]:
        """Return a program's records for `count` rows of its inputs."""
        results = [np.empty((count, *x.shape), x.dtype) for x in program.entries[0].records]
        groups = max(self.threads, _WORKSPACE // program.workspace_size)
        calls_boxes = program.calls and np.any(inputs.get(self.integrand.live, True))
        batch, machine = CALLS_AT_ONCE if calls_boxes else program.width * groups, None
        for start in range(0, count, batch):
            rows = slice(start, min(start + batch, count))
            if machine is None or machine.chains != rows.stop - start:
                machine = self._machine(program, rows.stop - start)
            for node, values in inputs.items():
                machine[node] = values[rows]
            threads = self.threads if machine.chains * self.integrand.work > _WORTH_THREADS else 1
            machine.run(0, range(1), [x[rows, None] for x in results], self.pool, threads)
        return results

    def _machine(self, program: Program, rows: int) -> Machine:
        machine = Machine(program, rows)
        self.route(machine)
        machine.callbacks[:] = map(Forgiving, machine.callbacks, program.calls)
        for node, value in self.settings.items():
            machine[node] = value
        return machine

    def parts(self, vectors: Array, live: Array | bool, sloped: bool = False) -> list[Array]:
        """Return the records of `heights` or `slopes`. Boxes are called only where `live`."""
        integrand, count = self.integrand, len(vectors)
        inputs = {
            integrand.vector: vectors,
            integrand.live: np.broadcast_to(live, count),
            KEY: self.rng.integers(2**63, size=count, dtype=INT),
        }
        return self.run(integrand.slopes if sloped else integrand.heights, inputs, count)
