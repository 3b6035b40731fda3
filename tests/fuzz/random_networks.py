"""Random networks of discrete unknowns with zeros, gates, sums and indicators, and their answers.

    python tests/fuzz/random_networks.py 500 [first seed]

The default must be right on 99% of them, and wrong without a warning on none.
"""

import itertools
import sys
import time
import warnings

import numpy as np
from scipy import stats

import ppmh as pm
from ppmh._errors import StartError

MOST_STATES = 200_000
GATES = [
    lambda *x: sum(x) > 0,
    lambda *x: sum(x) == len(x),
    lambda *x: sum(x) % 2 == 1,
    lambda *x: 2 * sum(x) > len(x),
    lambda a, *x: (a > 0) & (x[-1] == 0),
    lambda a, *x: a == x[-1],
]


class Network:
    """Declares a model while it lists every state of it, one column per element, in NumPy."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.nodes, self.labels, self.names = [], [], (f"x{i}" for i in itertools.count())
        self.states, self.mass = np.zeros((1, 0), int), np.ones(1)
        roots = [self.coin, self.coin, self.coins, self.die, self.count]
        children = [self.table, self.gate, self.gate, self.total, self.thinned, self.indicated]
        findings = [self.reading, self.reading, self.seen_gate, self.known_sum, self.seen_table]
        with pm.Model() as self.model:
            for kinds, least, most in ((roots, 2, 5), ([*children, self.parts], 1, 6)):
                for _ in range(rng.integers(least, most + 1)):
                    if len(self.mass) * 16 < MOST_STATES:
                        kinds[rng.integers(len(kinds))]()
            # The data come from one state, which is not always a likely one.
            flattened = self.mass ** rng.choice([1.0, 0.5])
            self.truth = self.states[rng.choice(len(self.mass), p=flattened / flattened.sum())]
            for _ in range(rng.integers(1, 4)):
                findings[rng.integers(len(findings))]()
            if rng.random() < 0.2:
                pm.Normal("unrelated")
        self.mass /= self.mass.sum()

    def add(self, variable, values, mass):
        """Extend each state by each row of `values`. `mass` is shaped (state, value)."""
        values = np.reshape(values, (len(values), -1))
        mass = self.mass[:, None] * np.broadcast_to(mass, (len(self.mass), len(values)))
        old, new = np.nonzero(mass > 1e-13)
        self.states, self.mass = np.hstack([self.states[old], values[new]]), mass[old, new]
        self.nodes += [variable[i] for i in range(variable.size)] if variable.ndim else [variable]
        self.labels += [(variable.name, i) for i in range(variable.size)]

    def pick(self, least, most, largest=np.inf):
        """Return some elements' columns, late ones more often."""
        (columns,) = np.nonzero(self.states.max(axis=0) <= largest)
        count = min(self.rng.integers(least, most + 1), len(columns))
        return sorted(columns, key=lambda c: -(c + 3) * self.rng.random())[:count]

    def both(self, function, columns):
        """Return a function of some elements as an expression, and in every state."""
        expression = function(*(self.nodes[c] for c in columns))
        return expression, function(*self.states[:, columns].T)

    def gate_of(self):
        gate = GATES[self.rng.integers(len(GATES))]
        return lambda *x: 1 * gate(*(1 * (each > 0) for each in x)), self.pick(2, 4)

    def sum_of(self):
        columns = self.pick(2, 4)
        weights = self.rng.choice([1, 1, 1, 1, 2, 3, -1], len(columns))
        return lambda *x: sum(int(w) * each for w, each in zip(weights, x, strict=True)), columns

    def chances(self, *shape):
        """Return rows of probabilities, many of them zero."""
        p = self.rng.dirichlet(np.ones(shape[-1]), shape[:-1])
        p *= (self.rng.random(shape) < 0.55) | (p == p.max(axis=-1, keepdims=True))
        return p / p.sum(axis=-1, keepdims=True)

    def table_of(self, columns, classes):
        table = self.chances(*[3] * len(columns), classes)
        rows = pm.math.as_node(table)[tuple(self.nodes[c] % 3 for c in columns)]
        return rows, table[tuple(self.states[:, columns].T % 3)], table

    def coin(self):
        p = self.rng.choice([0.02, 0.1, 0.3, 0.5, 0.8])
        self.add(pm.Bernoulli(next(self.names), p), [0, 1], [1 - p, p])

    def coins(self):
        p = self.rng.uniform(0.1, 0.9, self.rng.integers(2, 5))
        values = np.array(list(itertools.product([0, 1], repeat=len(p))))
        self.add(pm.Bernoulli(next(self.names), p), values, stats.bernoulli.pmf(values, p).prod(1))

    def die(self):
        p = self.chances(self.rng.integers(3, 6))
        self.add(pm.Categorical(next(self.names), p), np.arange(len(p)), p)

    def count(self):
        k = np.arange(30)
        if self.rng.random() < 0.5:
            n, p = self.rng.integers(2, 8), self.rng.uniform(0.2, 0.8)
            self.add(pm.Binomial(next(self.names), n, p), k, stats.binom.pmf(k, n, p))
        else:
            mean = self.rng.uniform(0.5, 4)
            self.add(pm.Poisson(next(self.names), mean), k, stats.poisson.pmf(k, mean))

    def table(self):
        rows, mass, _ = self.table_of(self.pick(1, 2), self.rng.integers(2, 5))
        self.add(pm.Categorical(next(self.names), rows), np.arange(mass.shape[1]), mass)

    def gate(self):
        output, values = self.both(*self.gate_of())
        low, high = self.rng.choice([0, 0, 0, 1e-4, 0.05]), self.rng.choice([1, 1, 1, 0.7])
        if (low, high) == (0, 1) and self.rng.random() < 0.5:
            variable = pm.DiracDelta(next(self.names), output)
        else:
            variable = pm.Bernoulli(next(self.names), pm.math.switch(output, high, low))
        p = np.where(values, high, low)
        self.add(variable, [0, 1], np.column_stack([1 - p, p]))

    def total(self):
        total, values = self.both(*self.sum_of())
        k = np.unique(values)
        self.add(pm.DiracDelta(next(self.names), total), k, values[:, None] == k)

    def thinned(self):
        n, values = self.both(abs, self.pick(1, 1))
        k, p = np.arange(values.max() + 1), self.rng.choice([0.3, 0.7, 0.99])
        self.add(pm.Binomial(next(self.names), n, p), k, stats.binom.pmf(k, values[:, None], p))

    def indicated(self):
        mean, k = self.rng.choice([2.0, 6.0, 15.0]), np.arange(60)
        on, values = self.both(lambda x: mean * (x > 0), self.pick(1, 1))
        self.add(pm.Poisson(next(self.names), on), k, stats.poisson.pmf(k, values[:, None]))

    def parts(self):
        for column in self.pick(1, 1, largest=7):
            n, values = self.both(abs, [column])
            p = self.rng.dirichlet([2, 2, 2])
            k = np.array(list(itertools.product(range(values.max() + 1), repeat=3)))
            mass = stats.multinomial.pmf(k, k.sum(axis=1), p) * (values[:, None] == k.sum(axis=1))
            self.add(pm.Multinomial(next(self.names), n, p), k, mass)

    def reading(self):
        function, columns = self.sum_of() if self.rng.random() < 0.4 else (abs, self.pick(1, 1))
        (mean, values), sd = self.both(function, columns), self.rng.choice([0.1, 0.5, 1.5])
        y = self.rng.normal(function(*self.truth[columns]), sd)
        pm.Normal(next(self.names), mean, sd, observed=y)
        self.mass *= stats.norm.pdf(y, values, sd)

    def require(self, function, columns):
        (value, values), known = self.both(function, columns), function(*self.truth[columns])
        name, form = next(self.names), self.rng.integers(3)
        if form == 0:
            pm.DiracDelta(name, value, observed=known)
        elif form == 1:
            pm.Potential(name, pm.math.switch(pm.math.eq(value, known), 0, -np.inf))
        else:
            pm.Bernoulli(name, 1.0 * pm.math.eq(value, known), observed=1)
        self.mass *= values == known

    def seen_gate(self):
        self.require(*self.gate_of())

    def known_sum(self):
        self.require(*self.sum_of())

    def seen_table(self):
        rows, mass, table = self.table_of(columns := self.pick(1, 3), 3)
        y = self.rng.choice(3, p=table[tuple(self.truth[columns] % 3)])
        pm.Categorical(next(self.names), rows, observed=y)
        self.mass *= mass[:, y]

    def errors(self, posterior):
        """Yield each P(element ≤ value) that the draws miss by five Monte Carlo errors.

        No error counts as more than that of 400 effective draws.
        """
        for (name, index), column in zip(self.labels, self.states.T, strict=True):
            draws = posterior[name].values
            draws = draws.reshape(*draws.shape[:2], -1)[..., index]
            for value in np.unique(column)[:-1]:
                exact, events = min(self.mass @ (column <= value), 1), draws <= value
                sd, batches = np.sqrt(exact * (1 - exact)), events.reshape(20, -1).mean(axis=1)
                error = np.clip(batches.std(ddof=1) / 20**0.5, sd / events.size**0.5, sd / 20)
                # A rare event's count is far from normal, so allow a few draws more.
                if abs(events.mean() - exact) > 5 * error + 10 / events.size:
                    yield f"P({name}[{index}] <= {value}) is {exact:.4f}, not {events.mean():.4f}"


def judge(seed):
    """Return what the default gets wrong in a network, and what it warns of."""
    network = Network(seed)
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = pm.sample(model=network.model, random_seed=seed, quiet=True, cores=1)
    return list(network.errors(result.posterior)), [str(each.message) for each in caught]


def main(count, first=0):
    wrong = silent = warned = 0
    for seed in range(first, first + count):
        began = time.process_time()
        try:
            errors, messages = judge(seed)
        except StartError as error:
            errors = messages = [str(error)]
        wrong, silent = wrong + bool(errors), silent + bool(errors and not messages)
        warned += bool(messages and not errors)
        if errors or messages or time.process_time() - began > 5:
            notes = [text[:150] for text in (*errors[:1], *messages[:1])]
            print(seed, f"{time.process_time() - began:.1f} s", *notes, sep=" | ", flush=True)
    print(f"Of {count}: {wrong} wrong, {silent} of them unwarned; {warned} right but warned.")
    return wrong > count / 100 or silent > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
