"""Every operation's value, shape and dtype against NumPy and SciPy."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from random_graphs import graphs, random_array
from scipy import linalg, special

from ppmh import math as m
from ppmh.graph import BOOL, FLOAT, INT, as_node, evaluate, placeholder, substitute

quick = settings(max_examples=150, derandomize=True, deadline=None)
rng = np.random.default_rng(0)
EDGES = np.array([-np.inf, -800, -2.5, -1, -0.3, 0, 1e-20, 0.3, 1, 2.5, 40, 800, np.inf, np.nan])


def assert_matches(function, *arrays, reference=None, rtol=1e-12):
    """Check the function on unknowns, on constants, and on one unknown among constants."""
    arrays = [np.asarray(array) for array in arrays]
    with np.errstate(all="ignore"):
        expected = np.asarray((reference or function)(*arrays))
    unknowns = [placeholder("x", array.shape, array.dtype) for array in arrays]
    constants = list(map(as_node, arrays))
    mixed = [[*constants[:i], x, *constants[i + 1 :]] for i, x in enumerate(unknowns)]
    for operands in (unknowns, constants, *mixed):
        node = function(*operands)
        found = node.eval(dict(zip(unknowns, arrays, strict=True)))
        assert node.shape == found.shape == expected.shape
        assert node.dtype.kind == found.dtype.kind == expected.dtype.kind
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-300)


UNARY = """negative positive absolute sign square sqrt floor ceil rint exp expm1 log log1p log2
log10 exp2 reciprocal sin cos tan arcsin arccos arctan sinh cosh tanh arctanh isnan isinf isfinite
logical_not zeros_like ones_like"""
BINARY = """add subtract multiply divide floor_divide remainder power maximum minimum arctan2 hypot
logaddexp less less_equal greater greater_equal equal not_equal logical_and logical_or"""


@pytest.mark.parametrize("name", UNARY.split())
def test_numpy_functions_of_one_argument(name):
    assert_matches(getattr(np, name), EDGES)


@pytest.mark.parametrize("name", BINARY.split())
def test_numpy_functions_of_two_arguments(name):
    values = EDGES[:-1] if name in ("hypot", "logaddexp") else EDGES
    assert_matches(getattr(np, name), values[:, None], values)


SPECIAL = "gammaln digamma erf erfc ndtr ndtri log_ndtr expit logit"


@pytest.mark.parametrize("name", SPECIAL.split())
def test_special_functions(name):
    assert_matches(getattr(m, name), EDGES, reference=getattr(special, name))


@pytest.mark.parametrize("name", ["xlogy", "xlog1py", "betaln"])
def test_special_functions_of_two_arguments(name):
    first = [0.5, 3.0] if name == "betaln" else [0.0, 3.0]
    assert_matches(getattr(m, name), np.c_[first], [0.0, 0.2, 7], reference=getattr(special, name))


def test_logarithms_of_sums_are_accurate_at_both_ends():
    assert_matches(m.softplus, EDGES, reference=lambda x: np.logaddexp(0, x))
    assert_matches(m.log1mexp, [-1e-20, -50.0], reference=lambda _: [np.log(1e-20), -np.exp(-50)])
    assert_matches(m.logdiffexp, 900.0, [-np.inf, 900], reference=lambda *_: [900, -np.inf])
    table = [[1000.0, 1000.0], [-np.inf, -np.inf], [np.inf, 0.0], [-np.inf, -900]]
    assert_matches(lambda x: m.logsumexp(x, 1), table, reference=lambda x: special.logsumexp(x, 1))
    assert_matches(m.softmax, [900.0, 901.0, -np.inf], reference=special.softmax)


@pytest.mark.parametrize("exponent", [-4, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 2.5])
def test_constant_powers(exponent):
    assert_matches(lambda x: x**exponent, EDGES[1:])


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x: f.log(f.exp(x)),
        lambda f, x: f.log(f.sqrt(x)),
        lambda f, x: f.log(1 / x),
        lambda f, x: f.log1p(f.exp(x)),
        lambda f, x: f.log(special.expit(x)),
        lambda f, x: f.log1p(-special.expit(x)),
        lambda f, x: 1 - special.expit(x),
        lambda f, x: 1 / (1 / x) + 0 - (-x) * -1 + (0 - x) / 1 + -(-x) * 3,  # noqa: B002
        lambda f, x: 3.0**x,
        lambda f, x: f.where(True, x, np.ones((2, 1))),
        lambda f, x: ((x > 0) & True) | ((x > 1) & False),
    ],
)
def test_identities_keep_the_value(function):
    assert_matches(lambda x: function(np, x), [-3.0, -0.5, 0.25, 2.0, np.nan])


@quick
@given(
    hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=3),
    st.tuples(*[st.sampled_from([FLOAT, INT, BOOL])] * 2),
    st.sampled_from(
        ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "eq", "and_", "or_", "xor"]
    ),
)
def test_broadcasting_and_dtypes(shapes, dtypes, name):
    operation, is_bitwise = getattr(operator, name), name in ("and_", "or_", "xor")
    dtypes = [INT if is_bitwise and dtype == FLOAT else dtype for dtype in dtypes]
    rng = np.random.default_rng(1)
    arrays = [random_array(rng, *pair) for pair in zip(shapes.input_shapes, dtypes, strict=True)]

    def reference(x, y):  # arithmetic counts booleans as integers
        return operation(x, y) if is_bitwise else operation(x + 0, y + 0)

    assert_matches(operation, *arrays, reference=reference)


SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def numbered(shape):
    return np.arange(np.prod(shape, dtype=int), dtype=float).reshape(shape)


@quick
@given(SHAPES, st.data())
def test_basic_indexing(shape, data):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    assert_matches(lambda x: x[key], numbered(shape))


@settings(quick, max_examples=400)
@given(hnp.array_shapes(min_dims=1, max_dims=4, max_side=3), st.data())
def test_mixed_indexing(shape, data):
    key, axis = [], 0
    kinds = ["integer", "slice", "array", "column", "mask", "new axis", "ellipsis"]
    while axis < len(shape):
        kind, length = data.draw(st.sampled_from(kinds)), shape[axis]
        numbers, codes = st.integers(-length, length - 1), st.integers(0, length - 1)
        if kind == "ellipsis":
            kinds.pop()
            key.append(...)
            axis += data.draw(st.integers(0, len(shape) - axis))
        elif kind == "new axis":
            key.append(None)
        elif kind == "mask":
            mask = np.zeros(shape[axis : axis + data.draw(st.integers(1, 2))], bool)
            mask.flat[[0, -1]] = True
            key.append(mask)
            axis += mask.ndim
        else:
            arrays = hnp.arrays(INT, (2,) if kind == "array" else (3, 1), elements=codes)
            key.append(
                data.draw({"integer": numbers, "slice": st.slices(length)}.get(kind, arrays))
            )
            axis += 1
    spots = [i for i, part in enumerate(key) if getattr(part, "dtype", None) == INT]

    def index(x, *indices):
        given = dict(zip(spots, indices, strict=True))
        return x[tuple(given.get(spot, part) for spot, part in enumerate(key))]

    assert_matches(index, numbered(shape), *(key[spot] for spot in spots))


def test_unknown_indices_are_clamped():
    k = placeholder("k", (4,), INT)
    np.testing.assert_array_equal(m.take([1, 2, 3], k).eval({k: [-9, -1, 1, 9]}), [1, 3, 2, 3])


@quick
@given(
    SHAPES,
    st.sampled_from(["sum", "prod", "max", "min", "mean", "any", "all", "var", "std"]),
    st.data(),
)
def test_reductions(shape, name, data):
    axis = data.draw(st.none() | hnp.valid_tuple_axes(len(shape)))
    if name not in ("sum", "prod", "any", "all"):
        shape = tuple(max(length, 1) for length in shape)
    keepdims, dtype = data.draw(st.booleans()), data.draw(st.sampled_from([FLOAT, INT]))
    stored = tuple(data.draw(st.sampled_from([1, length])) for length in shape)
    array = random_array(np.random.default_rng(2), stored, dtype)

    def reduce(x):
        result = getattr(np, name)(np.broadcast_to(x, shape), axis=axis, keepdims=keepdims)
        return result + 1 if name in ("var", "std") else result

    assert_matches(reduce, array)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T,
        lambda x: x.transpose(1, 2, 0).transpose(2, 1, 0),
        lambda x: np.moveaxis(x, [0, 1], [-1, 0]),
        lambda x: np.matrix_transpose(x),
        lambda x: x.reshape(4, -1).ravel(),
        lambda x: np.expand_dims(x, (0, -1)).squeeze(0),
        lambda x: x[:1].squeeze(),
        lambda x: np.concatenate([x, x[:, :1], x > 3], axis=-2),
        lambda x: np.stack([x, 2 * x], axis=-1),
        lambda x: np.column_stack([x[0], x[1, :, 0]]),
        lambda x: np.take(x, [2, 0], axis=1),
        lambda x: np.take(x, [[20, 23]]),
        lambda x: x.cumsum(),
        lambda x: (x > 4).cumsum(axis=1),
        lambda x: np.diff(x**2, 2, axis=1),
        lambda x: x.clip(3, None) + np.clip(x, 2, 9),
        lambda x: (x / 4).astype(int) + x.astype(bool),
        lambda x: ~(x > 3),
        lambda x: np.tril(x, -1),
        lambda x: np.diag(x[0, 0]) + np.diag(x[0, :, :3]).sum(),
        lambda x: np.outer(x[0], x[1, 0]),
        lambda x: sum(row for row in x),
    ],
)
def test_rearrangements(function):
    assert_matches(function, numbered((2, 3, 4)))


def test_scatter_add_adds_repeats():
    expected = [[0.0, 0.0], [4.0, 6.0], [2.0, 3.0]]
    values = numbered((3, 2))
    assert_matches(
        lambda x, i: m.scatter_add(x, [i], (3, 2)),
        values,
        [1, 2, 1],
        reference=lambda *_: expected,
    )


@pytest.mark.parametrize("left", [(3,), (2, 3), (4, 2, 3), (0, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 1), (3, 5), (4, 3, 2), (2, 1, 3, 2)])
@pytest.mark.parametrize("function", [np.matmul, np.dot])
def test_matrix_products(left, right, function):
    assert_matches(function, rng.random(left), rng.integers(1, 5, right))


def test_cholesky_and_solves():
    roots, b = rng.normal(size=(2, 4, 4)), rng.normal(size=(4, 3))
    matrices = roots @ roots.mT + np.eye(4)
    assert_matches(np.linalg.cholesky, matrices)
    assert_matches(m.logdet, matrices, reference=lambda x: np.linalg.slogdet(x)[1])
    assert np.isnan(m.cholesky([-np.eye(2), np.eye(2)]).eval()[:, 0, 0]).tolist() == [True, False]
    for lower in (True, False):
        for transposed in (True, False):
            for side in (b, b[:, 0]):
                solved = m.solve_triangular(matrices[0], side, lower=lower, trans=transposed)
                expected = linalg.solve_triangular(matrices[0], side, int(transposed), lower)
                np.testing.assert_allclose(solved.eval(), expected)


@quick
@given(graphs())
def test_nodes_know_their_shape_and_fold_to_their_value(graph):
    values = graph.values()
    found = evaluate(graph.outputs, dict(zip(graph.inputs, values, strict=True)))
    known = {x: as_node(v) for x, v in zip(graph.inputs, values, strict=True) if x.dtype == FLOAT}
    folded = evaluate(
        substitute(graph.outputs, known), dict(zip(graph.inputs, values, strict=True))
    )
    for node, one, two in zip(graph.outputs, found, folded, strict=True):
        assert one.shape == two.shape == node.shape
        np.testing.assert_allclose(one, two, rtol=1e-9, atol=1e-12)
