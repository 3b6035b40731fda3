"""Array expressions: one node type, its operations, gradients and NumPy evaluation."""

# ruff: noqa: F401
from ppmh.graph import (
    assembly,
    composite,
    derived,
    elimination,
    identities,
    indexing,
    linalg,
    reductions,
    scan_gradient,
    views,
)
from ppmh.graph.control import Callback, call, calls_in, loop
from ppmh.graph.data import BOOL, FLOAT, INT, Array, Shape, as_array
from ppmh.graph.gradient import gradient
from ppmh.graph.node import Node, Op, as_node, placeholder
from ppmh.graph.noise import Noise
from ppmh.graph.recursion import scan
from ppmh.graph.registry import register_modules
from ppmh.graph.traverse import descendants, evaluate, inputs_of, substitute, toposort

register_modules(assembly, composite, derived, elimination, indexing, linalg, reductions, views)
