"""Random models and inputs. One structure takes many inputs, since compiling is the slow part."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import strategies as st
from scipy import special

import ppmh as pm

# The kind of each family's values, then of its parameters.
FAMILIES = {
    "Normal": ("real", {"mu": "real", "sigma": "positive"}),
    "StudentT": ("real", {"nu": "shape", "mu": "real", "sigma": "positive"}),
    "Cauchy": ("real", {"alpha": "real", "beta": "positive"}),
    "Laplace": ("real", {"mu": "real", "b": "positive"}),
    "Logistic": ("real", {"mu": "real", "s": "positive"}),
    "Gumbel": ("real", {"mu": "real", "beta": "positive"}),
    "SkewNormal": ("real", {"alpha": "real", "sigma": "positive"}),
    "Uniform": ("unit", {"lower": "negative", "upper": "above one"}),
    "TruncatedNormal": ("positive", {"mu": "real", "sigma": "positive", "lower": "negative"}),
    "HalfNormal": ("positive", {"sigma": "positive"}),
    "HalfCauchy": ("positive", {"beta": "positive"}),
    "Exponential": ("positive", {"lam": "positive"}),
    "LogNormal": ("positive", {"mu": "real", "sigma": "shape"}),
    "Gamma": ("positive", {"alpha": "shape", "beta": "positive"}),
    "InverseGamma": ("positive", {"alpha": "shape", "beta": "positive"}),
    "Weibull": ("positive", {"alpha": "shape", "beta": "positive"}),
    "Pareto": ("above one", {"alpha": "shape", "m": "unit"}),
    "Beta": ("unit", {"alpha": "shape", "beta": "positive"}),
    "VonMises": ("unit", {"mu": "unit", "kappa": "positive"}),
    "Bernoulli": ("bit", {"logit_p": "real"}),
    "Binomial": ("count", {"n": "trials", "p": "unit"}),
    "BetaBinomial": ("count", {"alpha": "shape", "beta": "shape", "n": "trials"}),
    "Poisson": ("count", {"mu": "positive"}),
    "NegativeBinomial": ("count", {"mu": "positive", "alpha": "shape"}),
    "ZeroInflatedPoisson": ("count", {"psi": "unit", "mu": "positive"}),
    "Geometric": ("trials", {"p": "unit"}),
    "DiscreteUniform": ("count", {"lower": "zero", "upper": "trials"}),
    "Categorical": ("bit", {"p": "simplex"}),
    "NormalMixture": ("real", {"w": "simplex", "mu": "vector", "sigma": "one scale"}),
    "Dirichlet": ("simplex", {"a": "simplex"}),
    "Multinomial": ("counts", {"n": "total", "p": "simplex"}),
    "MvNormal": ("vector", {"mu": "vector", "cov": "covariance"}),
}
EVENT, TOTAL = 3, 7  # the length of vectors, and the sum of counts

# Each makes a parameter of its kind from any expression or array.
LINKS = {
    "real": lambda x, c: c + x,
    "positive": lambda x, c: c * np.exp(np.tanh(x)),
    "shape": lambda x, c: c + abs(x),
    "unit": lambda x, c: c * special.expit(1.0 * x),
    "negative": lambda x, c: c - x**2.0,
    "above one": lambda x, c: c + np.sqrt(abs(x)),
}
# Each makes an expression or array of a given shape, or a scalar, from a variable and data.
READERS = {
    "as it is": lambda x, data: x,
    "sum": lambda x, data: np.sum(x),
    "first": lambda x, data: np.ravel(x)[0],
    "largest": lambda x, data: np.max(x),
    "slope": lambda x, data: data((), False) * np.sum(x),
    "regression": lambda x, data: data((np.size(x),), False) @ np.ravel(x),
    "groups": lambda x, data: np.ravel(x)[data((), True) % max(np.size(x), 1)],
    "switch": lambda x, data: np.where(data((), False) < np.sum(x), 0.25, 0.75),
}
RECORDS = [np.cumsum, np.square, np.log, np.exp, np.sum, lambda x: x > 0.5, lambda x: 1 / x]

SHAPES = [*[(), (), (3,), (5,), (19,), (2, 3)] * 2, (1,), (3, 1), (0,), (2, 0)]
NAMES = [
    "x", "β", "a b", "lp", "step", "x[0]", "%s {0} {x}", "'\"\\", "\n", "$x^2$", "[red]",
    "__class__", "live", "key", "; ret void", "@main(i8* %0)", "0", "a::b", "x" * 300, "😀", "\0",
    "a.b", "values",
]  # fmt: skip
BAD_NAMES = ["", "chain", "a/b", "x_dim_0", None, 3]
CONTAINERS = {
    "array": np.asarray,
    "list": lambda x: x.tolist() if x.size else x,
    "objects": lambda x: x.astype(object),
    "single": lambda x: x.astype("f4"),
    "narrow": lambda x: x.astype("u1" if x.dtype.kind == "i" else "f2"),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "strided": lambda x: np.repeat(x[..., None], 2, -1)[..., 0],
    "pm.Data": lambda x: pm.Data(f"data {len(pm.modelcontext(None).named_vars)}", x),
    "masked": np.ma.masked_invalid,
    "pandas": lambda x: pd.Series(x, range(len(x), 0, -1)) if x.ndim == 1 else x,
    "polars": lambda x: pl.Series(x) if x.ndim == 1 else x,
}
SPOILERS = [np.inf, -np.inf, np.nan, -1.0, 0.0, 0.5, 1e308, 5e-324, 2.0**63, "text", None, 1j]
STARTS = [1, 0, 0.5, 2, 3, 5, 40, 1 / 3, -3, 1e-9, 1e-300, 1e4, 1e10, 1e300, np.inf, np.nan]
EXPONENTS = [0, 0, 0, 0, 0, 1, -1, 3, -3, 8, -8, 30, -30, 150, -150, 300, -300]


@dataclass(frozen=True)
class Variable:
    family: str
    shape: tuple
    data: str | None  # None for an unknown
    sources: tuple  # for each parameter: None for a constant, or (earlier variable, reader)
    record: int | None


@dataclass(frozen=True)
class Structure:
    variables: tuple
    potential: bool
    proposal: str
    chains: int


@dataclass(frozen=True)
class Inputs:
    seed: int
    exponents: tuple  # of the scales of parameters and of data
    container: str
    spoiler: tuple | None  # which array gets which bad element
    starts: tuple  # of the first variable, each for a run of its own
    bad_name: int | None


def _maybe(strategy, one_in):
    return st.integers(1, one_in).flatmap(lambda n: strategy if n == one_in else st.none())


def _one_of(options):
    return st.sampled_from(list(options))


@st.composite
def structures(draw):
    variables = []
    for number in range(draw(st.integers(1, 4))):
        family = draw(_one_of([*FAMILIES, *["Normal"] * 8]))
        source = st.tuples(st.integers(0, max(number - 1, 0)), _one_of(READERS))
        sources = [
            draw(st.one_of(source, st.none())) if number and kind in LINKS else None
            for kind in FAMILIES[family][1].values()
        ]
        data = draw(_one_of([None, None, "varied", "varied", "constant"])) if number else None
        record = draw(_maybe(st.integers(0, len(RECORDS) - 1), 2))
        variables.append(Variable(family, draw(_one_of(SHAPES)), data, tuple(sources), record))
    proposal = draw(_one_of(["default"] * 4 + ["walk", "black box"]))
    return Structure(tuple(variables), draw(st.booleans()), proposal, draw(_one_of([4, 4, 1, 3])))


def inputs():
    return st.builds(
        Inputs,
        st.integers(0, 2**32),
        st.tuples(_one_of(EXPONENTS), _one_of(EXPONENTS)),
        _one_of(CONTAINERS),
        _maybe(st.tuples(st.integers(0, 6), st.integers(0, len(SPOILERS) - 1)), 5),
        st.lists(_one_of(STARTS), min_size=3, max_size=3, unique=True).map(lambda x: (None, *x)),
        _maybe(st.integers(0, len(BAD_NAMES) - 1), 30),
    )


def _values(kind, shape, scale, rng):
    def positive():
        return scale * rng.lognormal(0, 0.5, shape)

    makers = {
        "real": lambda: scale * rng.normal(size=shape),
        "positive": positive,
        "one scale": lambda: scale * rng.lognormal(),
        "shape": lambda: rng.uniform(0.3, 6, shape),
        "unit": lambda: rng.uniform(0.05, 0.95, shape) * min(scale, 1),
        "negative": lambda: -positive(),
        "above one": lambda: 1 + positive(),
        "bit": lambda: np.arange(np.prod(shape, dtype=int)).reshape(shape) % 2,
        "count": lambda: rng.permutation(np.arange(np.prod(shape, dtype=int)) % 5).reshape(shape),
        "trials": lambda: np.full(shape, 6),
        "zero": lambda: 0,
        "total": lambda: TOTAL,
        "counts": lambda: rng.multinomial(TOTAL, [0.3, 0.3, 0.4], shape),
        "simplex": lambda: rng.dirichlet([3] * EVENT, shape),
        "vector": lambda: scale * rng.normal(size=(*shape, EVENT)),
        "covariance": lambda: scale * (np.eye(EVENT) + rng.random()),
    }
    return np.asarray(makers[kind]())


class Example:
    """A structure with its inputs: `declare` builds the model, and `evaluate` uses NumPy."""

    def __init__(self, structure, inputs):
        self.structure, self.inputs = structure, inputs
        self.rng = np.random.default_rng(inputs.seed)
        self.names = [NAMES[i] for i in self.rng.permutation(len(NAMES))]
        if inputs.bad_name is not None:
            self.names[self.rng.integers(len(structure.variables))] = BAD_NAMES[inputs.bad_name]
        self.arrays = {}

    def _array(self, key, kind, shape, is_data=False, constant=False):
        """Return an input as the user gives it, and as plain numbers."""
        if key not in self.arrays:
            with np.errstate(all="ignore"):
                x = _values(kind, shape, 10.0 ** self.inputs.exponents[is_data], self.rng)
                if constant and x.size:
                    x = np.broadcast_to(x[(0,) * len(shape)], x.shape).copy()
                spot, spoiler = self.inputs.spoiler or (None, 0)
                if spot == len(self.arrays) and x.size:
                    bad = SPOILERS[spoiler]
                    x = x.astype(float if isinstance(bad, float) else object)
                    x.flat[-1] = bad
                given = x if x.dtype == object else CONTAINERS[self.inputs.container](x)
            self.arrays[key] = given
        return self.arrays[key]

    def parameters(self, number, values, plain):
        variable, result = self.structure.variables[number], {}
        kinds = FAMILIES[variable.family][1].items()
        for (name, kind), source in zip(kinds, variable.sources, strict=True):
            key = number, name
            result[name] = plain(self._array(key, kind, ()))
            if source is not None:

                def data(more, index, key=key):
                    kind, shape = "count" if index else "real", variable.shape + more
                    array = pm.math.as_node(self._array((*key, "data"), kind, shape, True))
                    array = plain(array)
                    return array.astype(int) if index and isinstance(array, np.ndarray) else array

                x = READERS[source[1]](values[source[0]], data)
                x = x if np.shape(x) in ((), variable.shape) else np.sum(x)
                result[name] = LINKS[kind](x, plain(pm.math.as_node(result[name])))
        return result

    def data(self, number):
        variable = self.structure.variables[number]
        kind = FAMILIES[variable.family][0]
        return self._array(number, kind, variable.shape, True, variable.data == "constant")

    def penalty(self, x):
        return -np.log1p(np.sum(np.square(np.tanh(x))))

    def declare(self):
        """Add the model's parts to the open model, and return each run's options."""
        structure, nodes = self.structure, []
        for number, variable in enumerate(structure.variables):
            is_vector = FAMILIES[variable.family][0] in ("simplex", "counts", "vector")
            options = {"shape": variable.shape + (EVENT,) * is_vector}
            if variable.data:
                options = {"observed": self.data(number)}
            parameters = self.parameters(number, nodes, lambda given: given)
            nodes.append(getattr(pm, variable.family)(self.names[number], **parameters, **options))
            if variable.record is not None:
                pm.Deterministic(self.names[-1 - number], RECORDS[variable.record](nodes[-1]))
        if structure.proposal == "black box":
            pm.Potential("penalty", pm.BlackBox(self.penalty, nodes[0]))
        elif structure.potential:
            pm.Potential("penalty", self.penalty(nodes[0]))
        options = {"chains": structure.chains, "random_seed": self.inputs.seed}
        if structure.proposal == "walk":
            options["step"] = pm.MetropolisHastings([nodes[0]], pm.proposals.RandomWalk(scale=0.7))
        starts = [x if x is None else np.full(nodes[0].shape, x) for x in self.inputs.starts]
        return [options | {"initvals": {self.names[0]: start}} for start in starts]

    def values(self, draw):
        """Return every variable's value at a draw, which holds any gaps in data filled in."""
        return [
            draw[name] if name in draw else pm.math.as_node(self.data(number)).eval()
            for number, name in enumerate(self.names[: len(self.structure.variables)])
        ]

    def terms(self, values, stretch=1.0):
        """Return the summands of the log-density, without rewrites or compiled code.

        `stretch` multiplies the shape parameters, to show the rounding error of their log-gammas.
        """
        terms = []
        for number, (variable, x) in enumerate(zip(self.structure.variables, values, strict=True)):
            parameters = self.parameters(number, values, lambda a: pm.math.as_node(a).eval())
            for name, kind in FAMILIES[variable.family][1].items():
                if kind == "shape":
                    parameters[name] = parameters[name] * stretch
            if any(np.isnan(value).any() for value in parameters.values()) and x.size:
                terms.append(np.nan)  # infinities met, as they need not in another order
            elif x.size:
                terms.append(pm.logp(getattr(pm, variable.family).dist(**parameters), x).eval())
        if self.structure.potential or self.structure.proposal == "black box":
            terms.append(self.penalty(values[0]))
        return np.hstack([np.ravel(term) for term in terms])

    def records(self, values):
        pairs = enumerate(zip(self.structure.variables, values, strict=True))
        return {
            self.names[-1 - number]: RECORDS[variable.record](x)
            for number, (variable, x) in pairs
            if variable.record is not None
        }
