"""Running a model forwards: each variable is given, or drawn from the ones before it."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppmh import math as m
from ppmh._validation import seed_entropy
from ppmh.distributions import Dirichlet, Distribution, ZeroSumNormal
from ppmh.distributions.transforms import Chain, Ordered, OrderedZeroSum
from ppmh.distributions.transforms.ranges import is_same_along_last
from ppmh.graph import INT, Array, Node, as_node, inputs_of, placeholder, toposort
from ppmh.graph.control import KEY
from ppmh.graph.elementwise import Elementwise, compact
from ppmh.graph.indexing import CONCATENATE
from ppmh.graph.linalg import MATMUL, triangle
from ppmh.graph.reductions import CUMSUM
from ppmh.graph.scans import SCAN
from ppmh.graph.views import BROADCAST, RESHAPE, SLICE, TRANSPOSE
from ppmh.model.imputation import parted
from ppmh.model.resolver import Resolver
from ppmh.model.variables import RandomVariable, variable_of
from ppmh.prediction.known import Known, ancestry
from ppmh.prediction.partial import draw_rest
from ppmh.prediction.rows import Evaluator, Values, in_chunks
from ppmh.prediction.series import Series, with_length

_REJECTION_BATCH, _MOST_REJECTION_BATCHES = 1 << 16, 2000
_KEEP_AXES = (BROADCAST, CONCATENATE, CUMSUM, MATMUL, SLICE)


def _is_exchangeable(dist: Distribution) -> bool:
    """Return whether every order of the elements along the last axis is as likely."""
    if isinstance(dist, Dirichlet):
        return is_same_along_last(dist.a)
    least = dist.rearrange(lambda value, own_axes: value if own_axes else compact(value))
    is_shared = not dist.event_shape and least.parameter_shape[-1:] in [(), (1,)]
    return is_shared or isinstance(dist, ZeroSumNormal)


class _Draw:
    """Draws one variable, given any known `part`, within the order or bounds of its transform."""

    def __init__(
        self,
        variable: RandomVariable,
        node: Node,
        part: tuple[Node, Known] | None,
        known: set[Node],
        rows: int,
    ) -> None:
        self.name, self.dist, self.node, self.part = variable.name, variable.dist, node, part
        self.sources = [*self.dist.nodes(), *(part[:1] if part else ())]
        self.parameters = Evaluator(self.sources, known, rows)
        known.update(self.parameters.outputs, [node])
        self.allowed = as_node(True)
        self.order: Ordered | None = None  # set if sorting the draws puts them in that order
        if variable.has_own_transform and variable.observed is None:
            self._restrict(variable, known)

    def _restrict(self, variable: RandomVariable, known: set[Node]) -> None:
        dist, transform = self.dist, variable.transform_for(self.dist)
        parts = transform.transforms if isinstance(transform, Chain) else [transform]
        orders = [part.order if isinstance(part, OrderedZeroSum) else part for part in parts]
        order = next((part for part in orders if isinstance(part, Ordered)), None)
        # Sorting equals conditioning on the order only if the elements are exchangeable.
        is_ordered = order is not None
        self.order = order if _is_exchangeable(dist) and not self.part else None
        value, separate = self.node, self.node.ndim - max(len(dist.event_shape), is_ordered)
        conditions = []
        for part in parts:
            conditions.append(part.restriction(value))
            value = part.forward(value)
        conditions = [met for met in conditions if not met.is_constant]
        separate = min([separate, *(met.ndim for met in conditions)])
        for met in conditions:  # each separate part of the variable is accepted on its own
            self.allowed &= met.all(tuple(range(separate, met.ndim)))
        self.check = Evaluator([self.allowed], known, _REJECTION_BATCH // max(self.node.size, 1))

    def __call__(self, values: Values, rng: np.random.Generator, rows: int) -> None:
        self.parameters(values, rows)
        drawn = values[self.node] = self._unrestricted(values, rng, rows)
        if self.allowed.is_constant:
            return
        self.check(values, rows)
        done = values.pop(self.allowed).copy()
        used = {*self.sources, *self.check.inputs} & {*values}
        for _ in range(_MOST_REJECTION_BATCHES):
            pending = np.flatnonzero(~done.reshape(rows, -1).all(1))
            if not len(pending):
                return
            copies = min(max(_REJECTION_BATCH // (len(pending) * self.node.size), 1), 4096)
            tries = np.repeat(pending, copies)
            again = {node: values[node][tries] for node in used}
            again[self.node] = self._unrestricted(again, rng, len(tries))
            self.check(again, len(tries))
            found = np.nonzero(again[self.allowed] & ~done[tries])
            places = (tries[found[0]], *found[1:])
            drawn[places], done[places] = again[self.node][found], True
        raise ValueError(
            f"Draws of {self.name!r} almost never meet the order or bounds of its transform. "
            "Give it a prior that does, such as a cumsum of positive gaps or pm.Truncated."
        )

    def _unrestricted(self, values: Values, rng: np.random.Generator, rows: int) -> Array:
        try:
            if self.part:
                return self._completed(*self.part, values, rng, rows)
            drawn = self.dist.draw_many(rng, rows, values)
        except (NotImplementedError, ValueError) as error:
            kind = ValueError if isinstance(error, ValueError) else NotImplementedError
            raise kind(f"Cannot draw {self.name!r}. {error}") from error
        return drawn if self.order is None else self.order.rising(np.sort(drawn))

    def _completed(
        self, node: Node, part: Known, values: Values, rng: np.random.Generator, rows: int
    ) -> Array:
        assert part.mask is not None
        given = np.broadcast_to(values.get(node, node.attr), (rows, *node.shape))
        if part.times is None or not isinstance(self.dist, Series):
            return draw_rest(self.dist, rng, values, given, part.mask)
        time = -len(self.dist.lengths)
        longer = with_length(self.dist, node.shape[time])
        return draw_rest(longer, rng, values, given, part.mask).take(part.times, time)


def _is_factor(matrix: Node) -> bool:
    """Return whether a matrix is triangular by design, which a table of indicators is not."""
    if not matrix.is_constant or matrix.ndim != 2 or len(set(matrix.shape)) != 1:
        return triangle(matrix) is not None
    is_triangular = np.tril(matrix.attr, -1).any() != np.triu(matrix.attr, 1).any()
    return bool(is_triangular and matrix.attr.diagonal().all())


def _is_series(scan: Node, position: int) -> bool:
    """Return whether a scan carries a state along this input."""
    return bool(scan.attr.carried) and position in scan.attr.split(range(len(scan.inputs)))[1]


def _is_accumulated(order: Iterable[Node], source: Node, axis: int) -> bool:
    """Return whether an axis meets a running sum or a triangular factor, where its order counts."""
    along = {source: {axis - source.ndim}}  # counted from the last axis, as in broadcasting
    for node in order:
        for position, x in enumerate(node.inputs):
            for i in along.get(x, ()):
                found = along.setdefault(node, set())
                if node.op is CUMSUM and i == -1:
                    return True
                if node.op is SCAN and i == -x.ndim and _is_series(node, position):
                    return True
                if node.op is MATMUL and i == -1 - position:
                    if _is_factor(node.inputs[1 - position]):
                        return True
                elif node.op is TRANSPOSE:
                    found.add(node.attr.index(i + x.ndim) - x.ndim)
                elif node.op is RESHAPE:
                    after, shape = (x.shape[i], math.prod(x.shape[i:])), node.shape
                    ends = range(-node.ndim, 0)
                    found |= {j for j in ends if (shape[j], math.prod(shape[j:])) == after}
                elif isinstance(node.op, Elementwise) or node.op in _KEEP_AXES:
                    found.add(i)
    return False


class Inputs:
    """Stands expressions in for what is known. `rows` holds the draws that go into them."""

    def __init__(self) -> None:
        self.rows: Values = {}
        self.sources: dict[Node, tuple[Node, Known]] = {}  # by the expression that stands in

    def add(self, like: Node, known: Known) -> Node:
        """Return an expression for the known elements. The others are arbitrary."""
        if known.data is None or known.slots is None:
            value = placeholder(repr(like), like.shape if known.error else known.shape, like.dtype)
            self.rows[value] = known.draws
        else:
            value = as_node(np.nan_to_num(known.data).astype(like.dtype))
            if (is_gap := known.slots >= 0).any():
                gaps = placeholder(repr(like), known.draws.shape[1:], like.dtype)
                self.rows[gaps] = known.draws.astype(like.dtype, copy=False)
                value = m.where(is_gap, gaps[np.maximum(known.slots, 0)], value)
        self.sources[value] = like, known
        return value

    def checked(self, order: Sequence[Node]) -> Values:
        """Return the rows that a sorted graph needs. Raise if some cannot serve it."""
        needed = set(order)
        for value, (like, known) in self.sources.items():
            if known.error and value in needed:
                raise ValueError(known.error)
            for axis, dim in known.moved.items():
                if _is_accumulated(order, value, axis):
                    raise ValueError(
                        f"{like!r} goes into a running sum or a Cholesky factor along {dim!r}, so "
                        "its draws mean nothing in another order. Begin with the fitted labels, "
                        f"in their order, or give sample_vars=[{like.name!r}, ...]."
                    )
        return {node: rows for node, rows in self.rows.items() if node in needed}


class Simulation:
    """Computes expressions for many rows, and draws whatever is not `given`.

    A predictor has two values: its data, which other variables use, and its own prediction, which
    is returned. `apart` lists such variables, with whatever is known of that prediction.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        rows: int,
        given: Mapping[Node, Known] | None = None,
        apart: Mapping[Node, Known | None] | None = None,
    ) -> None:
        self.rows, self.resolve, self.inputs = rows, Resolver(), Inputs()
        self.variables: dict[Node, RandomVariable] = {}  # by the input that holds their draws
        self.parts: dict[Node, tuple[Node, Known]] = {}  # their known elements, by the same input
        given, apart, memo, own = given or {}, apart or {}, self.resolve.memo, {}
        for node, known in given.items():
            if variable_of(node) is None:
                memo[node] = self.inputs.add(node, known)
        for declared in ancestry(outputs):
            variable, node = self.resolve.unconditioned(declared), declared.node
            memo.update(self._add(declared, variable, given.get(node)))
            if node in apart:
                own.update(self._add(declared, variable, apart[node]))
        self.outputs = [own[x] if x in own else self.resolve.named(x) for x in outputs]
        self._keep_needed([x for x in outputs if x not in own])

    def _add(
        self, declared: RandomVariable, variable: RandomVariable, known: Known | None
    ) -> dict[Node, Node]:
        """Return the values of a variable and of its parts."""
        node = declared.node
        if known is not None and known.mask is None:
            value = self.inputs.add(node, known)
        else:
            value = placeholder(declared.name, variable.dist.shape, node.dtype)
            self.variables[value] = variable
            if known is not None:
                self.parts[value] = self.inputs.add(node, known), known
                self.inputs.sources[value] = node, known
        return parted(declared, value)

    def _keep_needed(self, written: Sequence[Node]) -> None:
        """Keep only the draws that the outputs need."""
        roots, needed = list(self.outputs), set(toposort(self.outputs))
        for node, variable in reversed(self.variables.items()):
            if node in needed:
                roots += (sources := [*variable.expressions(), *self.parts.get(node, ())[:1]])
                needed.update(toposort(sources, needed))
        self.given = self.inputs.checked(toposort(roots))
        self.variables = {node: x for node, x in self.variables.items() if node in needed}
        self.is_noisy = KEY in needed
        known = {*self.given, KEY}
        self.draws = [
            _Draw(x, node, self.parts.get(node), known, self.rows)
            for node, x in self.variables.items()
        ]
        sources = [y for x in self.variables.values() for y in variable_of(x.node).expressions()]  # type: ignore[union-attr]
        self.doubts = [
            known.doubt  # data may have been folded into other constants, so look for it as written
            for x, (like, known) in self.inputs.sources.items()
            if known.doubt and (x in needed or like in set(toposort([*written, *sources])))
        ]
        checks = self.resolve.index_checks([*written, *sources])
        self.checks = [(name, x.all()) for name, x in checks if known.issuperset(inputs_of([x]))]
        self.last = Evaluator([*self.outputs, *(x for _, x in self.checks)], known, self.rows)

    def run(self, random_seed: object, progressbar: bool = False) -> list[Array]:
        """Return each output's rows."""
        entropy = seed_entropy(random_seed)

        def work(number: int, chunk: slice) -> Values:
            rng = np.random.Generator(np.random.SFC64([*entropy, number]))
            rows = chunk.stop - chunk.start
            values = {node: array[chunk] for node, array in self.given.items()}
            if self.is_noisy:
                values[KEY] = rng.integers(2**63, size=rows, dtype=INT)
            for draw in self.draws:
                draw(values, rng, rows)
            self.last(values, rows)
            check_indices(self.checks, values)
            return values

        evaluators = [self.last, *(draw.parameters for draw in self.draws)]
        widest = max([*(x.widest for x in evaluators), *(x.size for x in self.variables)])
        in_python = any(x.calls_python for x in evaluators) or any(
            draw.dist.has_user_code for draw in self.draws
        )
        return in_chunks(work, self.outputs, self.rows, widest, in_python, progressbar)


def check_indices(checks: Iterable[tuple[str, Node]], values: Values) -> None:
    """Raise if an unknown index is out of range in some row."""
    for name, inside in checks:
        if not (inside.attr if inside.is_constant else values[inside]).all():
            raise IndexError(
                f"In some draws, {name} is out of range. Give the index a prior that stays in "
                "range, such as pm.Categorical or pm.Truncated."
            )
