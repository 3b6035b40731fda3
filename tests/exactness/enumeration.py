"""The exact law of one transition of a discrete model, from the sampler's own expression.

A transition is a function of the state and of some uniform numbers. A uniform that is only
compared with a probability is a coin, and both sides get their exact weight. Any other takes the
midpoints of `cells` equal cells, which is exact for proposals whose probabilities are multiples
of 1 / cells, and keeps a symmetric walk symmetric. Two draws that share a key are one node, so
noise that is used twice shows in the result.
"""

import itertools
import math
from collections import defaultdict

import numpy as np

from ppmh import math as m
from ppmh.engine.plan import ADVANCE, REFRESH, plan_for
from ppmh.graph import as_node, evaluate, substitute, toposort
from ppmh.graph.control import CALL, LOOP, RESULT
from ppmh.graph.noise import unit_interval


class Die:
    """Stands in for the generator of a Python proposal. The enumeration turns up every face."""

    face = 0.5

    @classmethod
    def choice(cls, values, p):
        return values[np.searchsorted(np.cumsum(p), cls.face)]


def unrolled(outputs):
    """Write out every loop. One whose count is not known must be a conditional."""
    memo = {}
    for node in toposort(outputs):
        inputs = tuple(memo[source] for source in node.inputs)
        if node.op is LOOP:
            body, (count, *rest) = node.attr, inputs
            values, captured = rest[: len(body.carried)], rest[len(body.carried) :]
            for index in range(int(count) if count.is_constant else 1):
                names = [body.index, *body.carried, *body.captured]
                given = dict(zip(names, [as_node(index), *values, *captured], strict=True))
                results = unrolled(substitute(body.results, given))
                values = [m.where(count > index, *x) for x in zip(results, values, strict=True)]
            memo[node] = values
        elif node.op is RESULT:
            memo[node] = inputs[0][node.attr]
        else:
            memo[node] = node.op.rebuild(node, inputs) if inputs else node
    return [memo[node] for node in outputs]


class Paths:
    """A joint law of nodes: each path has a weight, and a number for each node's value."""

    def __init__(self, count):
        self.weights = np.ones(count)
        self.numbers = {"start": np.arange(count)}
        self.values = {}

    def _distinct(self, nodes):
        """Return one path for each combination of these nodes' values, and each path's rank."""
        code, reach = np.zeros(len(self.weights), int), 1
        for column in map(self.numbers.get, nodes):
            if reach > 2**40:
                code = np.unique(code, return_inverse=True)[1]
                reach = len(code)
            base = int(column.max()) + 1
            code, reach = code * base + column, reach * base
        return np.unique(code, return_index=True, return_inverse=True)[1:]

    def _keep(self, paths):
        self.numbers = {node: column[paths] for node, column in self.numbers.items()}

    def merge(self):
        firsts, ranks = self._distinct(list(self.numbers))
        self.weights = np.bincount(ranks, self.weights)
        self._keep(firsts)

    def assign(self, node, values, ranks):
        distinct = {}
        values = [np.asarray(value, node.dtype) for value in values]
        numbers = [distinct.setdefault(x.tobytes(), (len(distinct), x))[0] for x in values]
        self.values[node] = [value for _, value in distinct.values()]
        self.numbers[node] = np.array(numbers)[ranks]

    def at(self, node, path):
        return node.attr if node.is_constant else self.values[node][self.numbers[node][path]]

    def _results(self, sources, function):
        firsts, ranks = self._distinct([x for x in sources if not x.is_constant])
        return [function(*(self.at(x, path) for x in sources)) for path in firsts], ranks

    def compute(self, node):
        self.assign(node, *self._results(node.inputs, lambda *xs: node.op.compute(node, *xs)))

    def branch(self, node, sources, outcomes):
        """Split every path by `outcomes(*values)`, a list of (probability, value)."""
        self.merge()
        lists, ranks = self._results(sources, outcomes)
        chances = np.array([[chance for chance, _ in each] for each in lists])
        paths, sides = np.nonzero(chances[ranks])
        self.weights = self.weights[paths] * chances[ranks[paths], sides]
        self._keep(paths)
        values = [value for each in lists for _, value in each]
        self.assign(node, values, ranks[paths] * chances.shape[1] + sides)


def _coin(shape):
    def outcomes(chance):
        chance = np.clip(np.nan_to_num(np.broadcast_to(chance, shape)), 0, 1)
        sides = np.reshape(list(itertools.product([0, 1], repeat=math.prod(shape))), (-1, *shape))
        return [(np.where(side, chance, 1 - chance).prod(), side) for side in sides]

    return outcomes


def _grid(shape, cells):
    points = list(itertools.product((np.arange(cells) + 0.5) / cells, repeat=math.prod(shape)))
    return lambda: [(1 / len(points), np.reshape(point, shape)) for point in points]


def _rolled(node, noisy, cells):
    def outcomes(*known):
        rest = iter(known)
        values = [np.int64(0) if source in noisy else next(rest) for source in node.inputs]
        results = []
        for Die.face in (np.arange(cells) + 0.5) / cells:
            results.append((1 / cells, node.op.compute(node, *values)))
        return results

    return outcomes


def law_of(outputs, inputs, states, cells):
    """Return the paths from each state, a value for every input. All other inputs are keys."""
    order = toposort(outputs)
    keys = {node for node in order if not node.inputs and not node.is_constant} - set(inputs)
    users = defaultdict(list)
    for node in order:
        for source in node.inputs:
            users[source].append(node)
        if node.op not in (unit_interval, CALL) and not keys.isdisjoint(node.inputs):
            keys.add(node)
    coins = {
        user: node
        for node in order
        if node.op is unit_interval and len(users[node]) == 1
        for user in users[node]
        if user.op is m.less and user.inputs[0] is node and user.size == node.size
    }
    skipped = keys | set(coins.values()) | set(inputs)

    paths = Paths(len(states))
    for node, values in zip(inputs, zip(*states, strict=True), strict=True):
        paths.assign(node, values, np.arange(len(states)))
    for node in order:
        if node in coins:
            paths.branch(node, node.inputs[1:], _coin(node.shape))
        elif node in skipped or node.is_constant:
            continue
        elif node.op is unit_interval:
            paths.branch(node, [], _grid(node.shape, cells))
        elif not keys.isdisjoint(node.inputs):
            known = [source for source in node.inputs if source not in keys]
            paths.branch(node, known, _rolled(node, keys, cells))
        else:
            paths.compute(node)
        for source in set(node.inputs) - set(outputs):
            if users[source][-1] is node:
                paths.numbers.pop(source, None)
    paths.merge()
    return paths


def transition_matrix(model, step, states, cells, settings=lambda plan: {}, temperatures=None):
    """Return the chance of going from each state to each.

    A state has a value per unknown, then with `temperatures` their values on the hotter rungs.
    On the way, check that no path leaves the states or holds a value of another point.
    """
    plan = plan_for(model, step, 1, temperatures)
    coordinates, held = plan.target.coordinates, list(plan.kernel.layout.cached.values())
    turns = [{plan.live: True}]
    if rungs := getattr(plan.kernel, "rungs", None):
        held = [node for node in held if node in rungs.hot]
        coordinates, held = ([*own, *map(rungs.hot.get, own)] for own in (coordinates, held))
        turns = [{plan.live: False, rungs.chosen: rung} for rung in range(rungs.count)]
    fixed = plan.settings.firsts | settings(plan) | {plan.kernel.tuning: False}
    fixed = {x: fixed[x] for x in fixed.keys() - {plan.common_key, *coordinates, *held}}
    constants = {node: m.cast(value, node.dtype) for node, value in fixed.items()}
    refresh, advance = (plan.program.entries[entry].updates for entry in (REFRESH, ADVANCE))

    def held_at(state):
        values = fixed | {node: np.zeros(node.shape) for node in (*held, plan.key, plan.common_key)}
        values |= dict(zip(coordinates, state, strict=True))
        for turn in turns:
            values |= dict(
                zip(held, evaluate([refresh[x] for x in held], values | turn), strict=True)
            )
        return [values[node] for node in held]

    fresh = [held_at(state) for state in states]
    inputs = [*coordinates, *held]
    outputs = unrolled(substitute([advance[node] for node in inputs], constants))
    with np.errstate(all="ignore"):
        paths = law_of(
            outputs, inputs, [(*x, *y) for x, y in zip(states, fresh, strict=True)], cells
        )

    def label(state):
        return tuple(np.hstack([np.ravel(value) for value in state]).tolist())

    numbers = {label(state): number for number, state in enumerate(states)}
    matrix, stale = np.zeros((len(states), len(states))), False
    for path, weight in enumerate(paths.weights):
        values = [paths.at(node, path) for node in outputs]
        end = label(values[: len(coordinates)])
        assert end in numbers, f"a chain went to {end}, outside the support"
        matrix[paths.numbers["start"][path], numbers[end]] += weight
        stale |= not np.allclose(label(values[len(coordinates) :]), label(fresh[numbers[end]]))
    assert not stale, "a chain holds the density of another point"
    return matrix


def assert_leaves_unchanged(matrix, weights):
    """Check that the chain keeps this law, to rounding, and forgets where it started."""
    law = np.array(weights) / np.sum(weights)
    np.testing.assert_allclose(matrix.sum(axis=1), 1, rtol=1e-12)
    np.testing.assert_allclose(law @ matrix, law, rtol=1e-11, err_msg="the law changed")
    assert np.sort(np.abs(np.linalg.eigvals(matrix)))[-2] < 0.999, "the chain is not ergodic"
