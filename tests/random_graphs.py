"""A Hypothesis strategy for random expression graphs over every primitive operation.

Hypothesis picks a seed and a length, and NumPy builds the graph: that is many times quicker than
drawing each choice, and a failure still shrinks to the shortest failing prefix of steps.
"""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from ppmh.graph import BOOL, FLOAT, INT, Noise, as_node, loop, placeholder, scan, toposort
from ppmh.graph import elementwise as ew
from ppmh.graph.indexing import GATHER, SCATTER_ADD, concatenate
from ppmh.graph.linalg import cholesky, solve_triangular
from ppmh.graph.node import OPS
from ppmh.graph.views import EMBED, broadcast_to, matrix_transpose

SPECIAL_VALUES = [0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]
_OWN_STEP = {"cast", "where", "guard", "scramble", "unit_interval", "small_sine", "constant_power"}
ELEMENTWISE = [
    op for op in OPS.values() if isinstance(op, ew.Elementwise) and op.name not in _OWN_STEP
]
_LARGEST = 400


def random_array(rng, shape, dtype, special=0.0):
    """Return modest values; a share `special` of the floats is 0, ±1, infinite or NaN."""
    if dtype == FLOAT:
        usual = rng.normal(0.5, 1.0, shape)
        return np.where(rng.random(shape) < special, rng.choice(SPECIAL_VALUES, shape), usual)
    return np.asarray(rng.integers(-3, 5, shape) if dtype == INT else rng.random(shape) < 0.5)


@dataclass
class Graph:
    inputs: list
    outputs: list
    seed: int

    def values(self, batch=(), special=0.0):
        """Return an array for each input, with these leading axes."""
        rng = np.random.default_rng(self.seed)
        return [random_array(rng, (*batch, *x.shape), x.dtype, special) for x in self.inputs]

    def __repr__(self):
        order = toposort(self.outputs)
        names = {node: f"n{number}" for number, node in enumerate(order)}
        lines = [
            f"{names[node]}: {node.dtype}{list(node.shape)} = {node.op.name}"
            f"({', '.join(names[source] for source in node.inputs)}) "
            + ("" if node.attr is None else " ".join(str(node.attr).split())[:100])
            for node in order
        ]
        outputs = ", ".join(names[node] for node in self.outputs)
        return "\n".join([f"Graph from seed {self.seed}", *lines, f"outputs: {outputs}"])


class Builder:
    """Grows a pool of nodes. Each `step_` method makes a new node from `x` and others."""

    def __init__(self, seed, lengths, elementwise, without):
        self.rng = np.random.default_rng(seed)
        self.lengths, self.elementwise = lengths, elementwise
        self.steps = [n for n in dir(self) if n.startswith("step_") and n[5:] not in without]
        self.steps += ["step_elementwise"] * 6
        self.inputs, self.depth = [], 0
        self.pool = [self.input(self.shape(), FLOAT)]

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, ndim=None):
        ndim = self.choose([0, 1, 1, 1, 2, 2, 3]) if ndim is None else ndim
        return tuple(self.choose(self.lengths) for _ in range(ndim))

    def input(self, shape, dtype):
        self.inputs.append(placeholder(f"x{len(self.inputs)}", shape, dtype))
        return self.inputs[-1]

    def exactly(self, shape, dtype=None):
        """Return an old node, a constant or a new input of this shape."""
        old = [x for x in self.pool if x.shape == shape and (dtype is None or x.dtype == dtype)]
        if old and self.chance(0.6):
            return self.choose(old)
        dtype = self.choose([FLOAT, FLOAT, FLOAT, INT, BOOL]) if dtype is None else dtype
        if self.chance(0.5):
            return as_node(random_array(self.rng, shape, dtype))
        return self.input(shape, dtype)

    def fitting(self, shape, dtype=None):
        """Return a node that broadcasts with this shape."""
        if self.chance(0.3):
            shape = tuple(1 if self.chance(0.3) else n for n in shape)
            shape = shape[self.rng.integers(len(shape) + 1) :]
        elif self.chance(0.15):
            shape = self.shape(1) + shape
        return self.exactly(shape, dtype)

    def index(self, length, shape):
        if self.chance(0.6):
            return as_node(self.rng.integers(-length, length, shape))
        return self.input(shape, INT) if self.chance(0.5) else self.exactly(shape, INT) % length

    def basic_key(self, shape):
        key = []
        for length in shape:
            if self.chance(0.15):
                key.append(None)
            if length and self.chance(0.3):
                key.append(int(self.rng.integers(-length, length)))
            else:
                start, stop = self.choose([None, None, 1, -2]), self.choose([None, None, None, -1])
                key.append(slice(start, stop, self.choose([None, None, 2, -1])))
        return tuple(key)

    def as_integer(self, x):
        # Converting NaN or a huge float is undefined, so it is never asked for.
        return ew.cast(ew.where(abs(x) < 100, x, 0.0) if x.dtype == FLOAT else x, INT)

    def grow(self):
        x = self.pool[-1] if self.chance(0.6) else self.choose(self.pool)
        node = getattr(self, self.choose(self.steps))(x)
        if node is not None and node.size <= _LARGEST and node.ndim <= 4:
            self.pool.append(node)

    def step_elementwise(self, x):
        arithmetic = [ew.add, ew.subtract, ew.multiply]
        op = self.choose(arithmetic if self.chance(0.4) else self.elementwise)
        operands = [x]
        for _ in op.derivatives[1:]:
            operands.append(self.fitting(np.broadcast_shapes(*(y.shape for y in operands))))
        if op.rule == "bits":
            operands = [part > 0 if part.dtype == FLOAT else part for part in operands]
        return op(*operands[:: self.choose([1, -1])])

    def step_where(self, x):
        condition = self.fitting(x.shape, BOOL) if self.chance(0.5) else x > 0.25
        if self.chance(0.2):
            return ew.guard(condition, x)
        return ew.where(condition, *[x, self.exactly(x.shape)][:: self.choose([1, -1])])

    def step_cast(self, x):
        dtype = self.choose([FLOAT, INT, BOOL])
        return self.as_integer(x) if dtype == INT else ew.cast(x, dtype)

    def step_broadcast(self, x):
        stretched = tuple(self.choose(self.lengths) if n == 1 else n for n in x.shape)
        return broadcast_to(x, self.shape(self.choose([0, 1])) + stretched)

    def step_reshape(self, x):
        return x.reshape(self.choose([(x.size,), x.shape[::-1], (1, x.size), (*x.shape, 1)]))

    def step_transpose(self, x):
        return x.transpose(tuple(self.rng.permutation(x.ndim)))

    def step_slice(self, x):
        return x[self.basic_key(x.shape)]

    def step_embed(self, x):
        key = tuple(self.choose([(None, None, 2), (1, None, 2), (None, None, -2)]) for _ in x.shape)
        return EMBED(x, attr=(key, tuple(2 * n for n in x.shape)))

    def step_gather(self, x):
        lengths, shape = x.shape[: self.choose([1, 1, 2])], self.shape(self.choose([0, 1, 1, 2]))
        if not lengths or 0 in lengths:
            return None
        shapes = [shape, shape[self.choose([0, 1]) :]]
        return GATHER(x, *map(self.index, lengths, shapes))

    def step_scatter_add(self, x):
        split = self.rng.integers(x.ndim + 1)
        lengths = tuple(max(n, 1) for n in self.shape(self.choose([1, 1, 2])))
        indices = [self.index(length, x.shape[:split]) for length in lengths]
        return SCATTER_ADD(x + 0, *indices, attr=lengths + x.shape[split:])

    def step_concatenate(self, x):
        x = x if x.ndim else x[None]
        axis = int(self.rng.integers(x.ndim))
        parts = [
            self.exactly(x.shape[:axis] + self.shape(1) + x.shape[axis + 1 :])
            for _ in range(self.choose([1, 2]))
        ]
        parts.insert(self.rng.integers(len(parts) + 1), x)
        return concatenate(parts, axis)

    def step_reduce(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.chance(0.6))
        name = self.choose(["sum", "sum", "sum", "prod", "any", *["max", "min"] * (x.size > 0)])
        return getattr(x, name)(axes, keepdims=self.chance(0.3))

    def step_cumsum(self, x):
        return x.cumsum(int(self.rng.integers(x.ndim))) if x.ndim else None

    def step_matmul(self, x):
        if not x.ndim:
            return None
        batch = self.choose([(), x.shape[:-2]])
        if self.chance(0.5):
            other = self.choose([x.shape[-1:], batch + x.shape[-1:] + self.shape(1)])
            return x @ self.exactly(other)
        rows = x.shape[-2:][:1]
        return self.exactly(self.choose([rows, batch + self.shape(1) + rows])) @ x

    def step_cholesky(self, x):
        if x.ndim < 2:
            return None
        bounded = ew.where(abs(x) < 10, ew.cast(x, FLOAT), 1.0)
        return cholesky(bounded @ matrix_transpose(bounded) + np.eye(x.shape[-2]))

    def step_solve(self, x):
        if not x.ndim:
            return None
        size = x.shape[-2:][0]
        matrix = self.exactly((*self.choose([(), x.shape[:-2]]), size, size), FLOAT)
        matrix = ew.where(np.eye(size, dtype=bool), 1 + ew.square(matrix), matrix)
        return solve_triangular(matrix, x, lower=self.chance(0.5), transposed=self.chance(0.5))

    def step_noise(self, x):
        noise = Noise(self.exactly((), INT))
        return x + self.choose([noise.random, noise.standard_normal])(x.shape)

    def step_loop(self, x):
        if self.depth == 2:
            return None
        starts, outside = [x, self.choose(self.pool)], list(self.pool)

        def step(index, carried):
            self.pool += [index, *carried]
            self.depth += 1
            for _ in range(self.rng.integers(1, 5)):
                self.grow()
            self.depth -= 1
            latest = self.pool[::-1]
            return [
                next(x for x in latest if (x.shape, x.dtype) == (old.shape, old.dtype))
                if self.chance(0.7)
                else ew.where(index % 2 == 0, self.exactly(old.shape, old.dtype), old)
                for old in carried
            ]

        results = loop(self.choose([0, 1, 2, 3]), starts, step)
        self.pool = [*outside, results[1]]
        return results[0]

    def step_scan(self, x):
        if self.depth == 2:
            return None
        outside, length = list(self.pool), x.shape[0] if x.ndim else self.choose([1, 3])
        starts = (x[0] if x.ndim and length and self.chance(0.5) else x, self.choose(self.pool))
        series = (x if x.ndim else x + np.arange(length), self.exactly((length,)))

        def step(state, items):
            self.pool += [*items, *state]
            self.depth += 1
            for _ in range(self.rng.integers(1, 6)):
                self.grow()
            self.depth -= 1
            latest = self.pool[::-1]
            new = [
                next(x for x in latest if (x.shape, x.dtype) == (y.shape, y.dtype)) for y in state
            ]
            if new[0].dtype == FLOAT:  # bounded, so that rounding errors do not grow
                new[0] = ew.tanh(new[0] + 0.3 * latest[0].sum() * items[1])
            return tuple(new), (latest[0], self.choose(self.pool))

        lasts, outputs = scan(step, starts, series)
        self.pool = [*outside, *(x for x in (lasts[1], outputs[1]) if x.size <= _LARGEST)]
        return self.choose([lasts[0], outputs[0]])


def random_graph(seed, steps, lengths=(0, 1, 1, 2, 2, 3, 3, 3, 5, 9), elementwise=None, without=()):
    """Build a graph. `without` names steps to leave out, such as "loop"."""
    builder = Builder(seed, lengths, elementwise or ELEMENTWISE, without)
    with np.errstate(all="ignore"):
        for _ in range(steps):
            builder.grow()
    outputs = [builder.pool[-1], builder.choose(builder.pool), builder.choose(builder.pool)]
    return Graph(builder.inputs, outputs, seed)


def graphs(max_steps=12, **options):
    """Return a strategy for `random_graph`."""
    seeds, steps = st.integers(0, 2**32), st.integers(1, max_steps)
    return st.builds(lambda *choices: random_graph(*choices, **options), seeds, steps)
