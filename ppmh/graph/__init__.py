"""Array expressions: one node type, its operations, gradients and NumPy evaluation."""

from ppmh.graph import composite, identities, indexing, linalg, reductions
from ppmh.graph.control import Callback, call, calls_in, loop
from ppmh.graph.data import BOOL, FLOAT, INT, Array, Shape, as_array
from ppmh.graph.gradient import gradient
from ppmh.graph.node import Node, as_node, placeholder
from ppmh.graph.noise import Noise
from ppmh.graph.traverse import descendants, evaluate, inputs_of, substitute, toposort

__all__ = [
    "BOOL",
    "FLOAT",
    "INT",
    "Array",
    "Callback",
    "Node",
    "Noise",
    "Shape",
    "as_array",
    "as_node",
    "call",
    "calls_in",
    "composite",
    "descendants",
    "evaluate",
    "gradient",
    "identities",
    "indexing",
    "inputs_of",
    "linalg",
    "loop",
    "placeholder",
    "reductions",
    "substitute",
    "toposort",
]
