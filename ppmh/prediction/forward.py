"""Running a model forwards: each variable is given, or drawn from the ones before it."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppmh._validation import seed_entropy
from ppmh.distributions import Dirichlet, Distribution, ZeroSumNormal
from ppmh.distributions.transforms import Chain, Ordered, OrderedZeroSum
from ppmh.graph import INT, Array, Node, as_node, inputs_of, placeholder, toposort
from ppmh.graph.control import KEY
from ppmh.graph.elementwise import compact
from ppmh.model.imputation import selection
from ppmh.model.resolver import Resolver
from ppmh.model.variables import RandomVariable, variable_of
from ppmh.prediction.rows import Evaluator, Values, in_chunks

_REJECTION_BATCH, _MOST_REJECTION_BATCHES = 1 << 16, 2000


def ancestry(nodes: Iterable[Node]) -> list[RandomVariable]:
    """Return the variables that expressions take values or lengths from, in the order declared."""
    found: set[RandomVariable] = set()
    seen: set[Node] = set()
    pending = list(nodes)
    while pending:
        order, pending = toposort(pending, seen), []
        seen.update(order)
        for variable in filter(None, map(variable_of, order)):
            if (whole := variable.whole or variable) not in found:
                found.add(whole)
                pending += whole.expressions() + whole.length_sources()
    return sorted(found, key=lambda variable: variable.number)


def _is_exchangeable(dist: Distribution) -> bool:
    """Return whether every order of the elements along the last axis is as likely."""
    if isinstance(dist, Dirichlet):
        return compact(dist.a).shape[-1:] in [(), (1,)]
    least = dist.rearrange(lambda value, own_axes: value if own_axes else compact(value))
    is_shared = not dist.event_shape and least.parameter_shape[-1:] in [(), (1,)]
    return is_shared or isinstance(dist, ZeroSumNormal)


class _Draw:
    """Draws one variable, within the order or bounds that its transform adds to the model."""

    def __init__(self, variable: RandomVariable, node: Node, known: set[Node], rows: int) -> None:
        self.name, self.dist, self.node = variable.name, variable.dist, node
        self.parameters = Evaluator(self.dist.nodes(), known, rows)
        known.update(self.parameters.outputs, [node])
        self.allowed = as_node(True)
        self.order: Ordered | None = None  # which sorting gives
        if variable.has_own_transform and variable.observed is None:
            self._restrict(variable, known)

    def _restrict(self, variable: RandomVariable, known: set[Node]) -> None:
        dist, transform = self.dist, variable.transform_for(self.dist)
        parts = transform.transforms if isinstance(transform, Chain) else [transform]
        orders = [part.order if isinstance(part, OrderedZeroSum) else part for part in parts]
        order = next((part for part in orders if isinstance(part, Ordered)), None)
        # Sorting equals conditioning on the order only if the elements are exchangeable.
        self.order, is_ordered = order if _is_exchangeable(dist) else None, order is not None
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
        used = {*self.dist.nodes(), *self.check.inputs} & {*values}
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
            drawn = self.dist.draw_many(rng, rows, values)
        except (NotImplementedError, ValueError) as error:
            kind = ValueError if isinstance(error, ValueError) else NotImplementedError
            raise kind(f"Cannot draw {self.name!r}. {error}") from error
        return drawn if self.order is None else self.order.rising(np.sort(drawn))


class Simulation:
    """Computes expressions for many rows. `given` has the rows of variables that are not drawn."""

    def __init__(self, outputs: Sequence[Node], given: Mapping[Node, Array], rows: int) -> None:
        self.rows, self.resolve = rows, Resolver()
        self.given: Values = {}
        self.variables: dict[Node, RandomVariable] = {}  # by the input that holds their draws
        self.misfits: dict[Node, str] = {}  # reported only if an output needs them
        for node, values in given.items():
            if variable_of(node) is None:
                self.resolve.memo[node] = self._hold(node, values.shape[1:], values)
        for variable in ancestry(outputs):
            self._add(variable, given)
        self.outputs = [self.resolve.named(node) for node in outputs]
        self._plan(outputs)

    def _hold(self, like: Node, shape: tuple[int, ...], values: Array) -> Node:
        node = placeholder(repr(like), shape, like.dtype)
        self.given[node] = values
        if values.shape[1:] != shape:
            self.misfits[node] = (
                f"{like!r} has shape {values.shape[1:]} in the trace, but {shape} in the model. "
                f"To draw it afresh from its prior, give sample_vars=[{like.name!r}, ...]."
            )
        return node

    def _add(self, declared: RandomVariable, given: Mapping[Node, Array]) -> None:
        variable, memo = self.resolve.unconditioned(declared), self.resolve.memo
        shape = variable.dist.shape
        if declared.node in given:
            memo[declared.node] = self._hold(declared.node, shape, given[declared.node])
            return
        whole = memo[declared.node] = placeholder(declared.name, shape, declared.node.dtype)
        self.variables[whole] = variable
        if declared.gaps is not None and declared.gaps.shape == shape:
            for part in declared.parts:
                mask = selection(part)
                value = whole[mask] if mask.ndim else whole[None]
                if part.node in given:
                    value = self._hold(part.node, value.shape, given[part.node])
                self.resolve.bind(part, value)
            if not any(part.node in given for part in declared.parts):
                memo[declared.node] = whole

    def _plan(self, written: Sequence[Node]) -> None:
        """Keep only the draws that the outputs need."""
        needed = set(toposort(self.outputs))
        for node, variable in reversed(self.variables.items()):
            if node in needed:
                needed.update(toposort(variable.expressions(), needed))
        for node in needed & self.misfits.keys():
            raise ValueError(self.misfits[node])
        self.variables = {node: x for node, x in self.variables.items() if node in needed}
        self.given = {node: values for node, values in self.given.items() if node in needed}
        self.is_noisy = KEY in needed
        known = {*self.given, KEY}
        self.draws = [_Draw(x, node, known, self.rows) for node, x in self.variables.items()]
        sources = [y for x in self.variables.values() for y in variable_of(x.node).expressions()]  # type: ignore[union-attr]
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
