"""A rough count of the scalar operations in a graph, to choose between equal expressions."""

from ppmh.graph import elementwise as ew
from ppmh.graph.indexing import GATHER
from ppmh.graph.linalg import MATMUL
from ppmh.graph.node import Node, Op
from ppmh.graph.traverse import toposort
from ppmh.graph.views import View

_PRICES: dict[Op, int] = {
    **dict.fromkeys([ew.exp, ew.expm1, ew.log, ew.log1p, ew.sigmoid, ew.constant_power], 18),
    **dict.fromkeys([ew.softplus, ew.power, ew.tanh, ew.sinh, ew.cosh], 36),
    **dict.fromkeys([ew.sin, ew.cos, ew.tan, ew.arcsin, ew.arccos, ew.arctan, ew.arctan2], 60),
    **dict.fromkeys([ew.log1mexp], 72),
    **dict.fromkeys([ew.divide, ew.sqrt, ew.remainder, ew.floor_divide], 4),
    GATHER: 2,
}


def price(op: Op) -> int:
    """Return the cost of one element of an operation, counted in additions."""
    return 200 if isinstance(op, ew.Special) else _PRICES.get(op, 1)


def _own_cost(node: Node) -> int:
    if not node.inputs or isinstance(node.op, View):
        return 0
    if node.op is MATMUL:
        return node.size * node.inputs[0].shape[-1]
    if node.op is GATHER or isinstance(node.op, ew.Elementwise):
        return node.size * price(node.op)
    return max(node.size, *(source.size for source in node.inputs))


def cost(*outputs: Node) -> int:
    """Return about how many additions take as long as computing the outputs."""
    return sum(map(_own_cost, toposort(outputs)))
