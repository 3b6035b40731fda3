"""Compiled values and gradients of random graphs against their NumPy evaluation."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import graphs

from ppmh import math as m
from ppmh.compiler import Function
from ppmh.graph import FLOAT, evaluate, gradient
from ppmh.graph.control import LOOP, all_nodes


def assert_compiles_right(graph, chains, special):
    inputs, outputs = graph.inputs, list(graph.outputs)
    if outputs[0].dtype == FLOAT and all(x.op is not LOOP for x in all_nodes(outputs[:1])):
        outputs += gradient(outputs[0], [x for x in inputs if x.dtype == FLOAT])
    values = graph.values((chains,), special)
    results = Function(inputs, outputs)(*values)
    for chain in range(chains):
        point = {x: value[chain] for x, value in zip(inputs, values, strict=True)}
        expected = evaluate(outputs, point)
        for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            np.testing.assert_allclose(
                result[chain], wanted, 1e-9, 1e-11, strict=True, err_msg=f"output {position}"
            )


@settings(max_examples=120, derandomize=True, deadline=None)
@given(graphs(), st.sampled_from([1, 3, 8, 17]), st.sampled_from([0.0, 0.2]))
def test_values_and_gradients(graph, chains, special):
    assert_compiles_right(graph, chains, special)


SLOW = [m.exp, m.softplus, m.sigmoid, m.log1p, m.maximum, m.less]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    graphs(16, lengths=(1, 2, 3, 16, 17, 19), elementwise=SLOW),
    st.sampled_from([1, 2, 3]),
    st.sampled_from([0.0, 0.1]),
)
def test_long_axes_whose_rows_fill_idle_lanes(graph, chains, special):
    assert_compiles_right(graph, chains, special)
