"""One class is all that a new operation needs."""

import numpy as np

from ppmh.compiler import Function
from ppmh.graph import Op, gradient, placeholder
from ppmh.graph.sparsity import dependence


class Discounted(Op):
    """y[t] = x[t] + attr * y[t - 1], along the last axis."""

    mixes = [(-1,)]

    def compute(self, node, x):
        lags = np.subtract.outer(*[np.arange(x.shape[-1])] * 2)
        return x @ np.tril(node.attr ** abs(lags)).T

    def pullback(self, node, cotangent, position):
        return self(cotangent[..., ::-1], attr=node.attr)[..., ::-1]

    def emit(self, shape, attr, x, y):  # runs once, and writes the compiled code
        y[0] = x[0]
        with y.counting(1, shape[0]) as t:
            y[t] = x[t] + attr * y[t - 1]


def test_it_compiles_and_has_a_gradient_and_a_pattern():
    x, values = placeholder("x", (2, 3)), np.array([[4.0, 0, 1], [0, 2, 0]])
    y = Discounted("discounted")(x, attr=0.5)
    result, slope = Function([x], [y, *gradient(y, [x])])(values[None])
    np.testing.assert_array_equal([y.eval({x: values}), result[0]], [[[4, 2, 2], [0, 2, 1]]] * 2)
    np.testing.assert_array_equal(slope[0], [[1.75, 1.5, 1]] * 2)
    (pattern,) = dependence([y], x)
    np.testing.assert_array_equal(pattern.toarray(), np.kron(np.eye(2), np.ones((3, 3))))
