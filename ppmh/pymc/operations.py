"""PyTensor's operations as ppmh's, by the name of their class.

A rule takes the operation and its translated inputs. Shapes are known, so they are constants.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.tensor.subtensor import indices_from_subtensor

from ppmh import math as m
from ppmh.graph import BOOL, FLOAT, Node, as_node
from ppmh.graph import elementwise as ew
from ppmh.graph.data import standard_dtype

Rule = Callable[..., Any]


def without_padding(node: Node, keep: int = 0) -> Node:
    """Drop the leading axes of length 1 that PyTensor adds to broadcast, down to `keep` axes."""
    shape = node.shape
    while len(shape) > keep and shape[0] == 1:
        shape = shape[1:]
    return node if shape == node.shape else m.reshape(node, shape)


def _folded(function: Rule) -> Rule:
    return lambda *inputs: functools.reduce(function, inputs)


def _trunc(x: Node) -> Node:
    return m.where(x < 0, m.ceil(x), m.floor(x))


def _named(module: Any, names: str) -> dict[str, Rule]:
    return {name: getattr(module, name.lower()) for name in names.split()}


SCALAR: dict[str, Rule] = {
    **_named(m, "LT GT LE GE EQ NEQ IsNan IsInf Switch Pow Clip Abs Sign Ceil Floor Sqr Sqrt"),
    **_named(m, "Log Log2 Log10 Log1p Exp Expm1 Sigmoid Softplus Log1mexp I0 I1"),
    **_named(m, "Cos ArcCos Sin ArcSin Tan ArcTan ArcTan2 Cosh ArcCosh Sinh ArcSinh Tanh ArcTanh"),
    **_named(m, "Erf Erfc Erfinv Erfcinv Gamma GammaLn GammaInc GammaIncC BetaInc"),
    **_named(operator, "Sub TrueDiv Mod Neg Invert"),
    **_named(np, "Reciprocal Exp2"),
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    "Maximum": _folded(m.maximum),
    "Minimum": _folded(m.minimum),
    "AND": _folded(operator.and_),
    "OR": _folded(operator.or_),
    "XOR": _folded(operator.xor),
    "IntDiv": operator.floordiv,
    "Second": lambda x, y: m.broadcast_to(y, np.broadcast_shapes(x.shape, y.shape)),
    "Identity": lambda x: x,
    "Cast": lambda x: x,  # every result is cast to its variable's type
    "Trunc": _trunc,
    "RoundHalfToEven": m.rint,
    "RoundHalfAwayFromZero": lambda x: _trunc(x + 0.5 * m.sign(x)),
    "Deg2Rad": lambda x: x * (math.pi / 180),
    "Rad2Deg": lambda x: x * (180 / math.pi),
    "I0e": ew.i0e,
    "I1e": ew.i1e,
    "Psi": m.digamma,
    "Owens_t": ew.owens_t,
    "Erfcx": lambda x: 2 * m.exp(m.square(x) + m.log_ndtr(-math.sqrt(2) * x)),
}


def _elementwise(op: Any, *inputs: Node) -> Node:
    result = SCALAR[type(op.scalar_op).__name__](*map(without_padding, inputs))
    return m.reshape(result, np.broadcast_shapes(*(x.shape for x in inputs)))


def _dimshuffle(op: Any, x: Node) -> Node:
    kept = [axis for axis in op.new_order if axis != "x"]
    moved = m.transpose(x, kept + [axis for axis in range(x.ndim) if axis not in kept])
    return m.reshape(moved, [1 if axis == "x" else x.shape[axis] for axis in op.new_order])


def _lengths(nodes: Any) -> tuple[int, ...]:
    return tuple(int(node) for node in nodes)


def _counts_back(index: Any) -> bool:
    return (
        isinstance(index, Node) and index.is_constant and index.ndim > 0 and (index.attr < 0).any()
    )


def _key(op: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    """Return the index as NumPy writes it."""
    # `check_codes` has refused negative codes, so these were a list, as in `x[[0, -1]]`.
    indices = [x.attr.tolist() if _counts_back(x) else x for x in indices]
    if hasattr(op, "idx_list"):
        return tuple(indices_from_subtensor(list(indices), op.idx_list))
    return tuple(indices)


def _subtensor(op: Any, x: Node, *indices: Any) -> Node:
    return x[_key(op, indices)]


def _inc_subtensor(op: Any, x: Node, y: Node, *indices: Any) -> Node:
    places = as_node(np.arange(x.size).reshape(x.shape))[_key(op, indices)]
    y = m.ravel(m.broadcast_to(without_padding(y), places.shape))
    if not op.set_instead_of_inc and not getattr(op, "ignore_duplicates", False):
        return x + m.scatter_add(y, [m.ravel(places)], (x.size,)).reshape(x.shape)
    if not y.size:
        return x
    source = np.full(x.size, -1)
    source[np.asarray(places).ravel()] = np.arange(y.size)  # the last write wins
    source = source.reshape(x.shape)
    new = y[np.maximum(source, 0)]
    return m.where(source >= 0, new if op.set_instead_of_inc else x + new, x)


def _join(op: Any, *inputs: Node) -> Node:
    if hasattr(op, "axis"):
        return m.concatenate(inputs, op.axis)
    return m.concatenate(inputs[1:], int(inputs[0]))


def _split(op: Any, x: Node, *inputs: Node) -> list[Node]:
    axis = op.axis if hasattr(op, "axis") else int(inputs[0]) % x.ndim
    ends = np.cumsum([0, *_lengths(inputs[-1])]).tolist()
    return [x[(*[slice(None)] * axis, slice(*pair))] for pair in itertools.pairwise(ends)]


def _all_hold(conditions: Sequence[Node]) -> Node:
    return functools.reduce(operator.and_, (m.all(m.cast(c, BOOL)) for c in conditions))


def _asserted(op: Any, x: Node, *conditions: Node) -> Node:
    holds = _all_hold(conditions)
    if holds.is_constant and not holds:
        raise ValueError(op.msg)
    return x if holds.is_constant or x.dtype != FLOAT else m.where(holds, x, np.nan)


def _cholesky(op: Any, x: Node) -> Node:
    return m.cholesky(x) if op.lower else m.matrix_transpose(m.cholesky(x))


def _solver(solve: Rule) -> Rule:
    def rule(op: Any, a: Node, b: Node) -> Node:
        return solve(op, a, b[..., None])[..., 0] if op.b_ndim == 1 else solve(op, a, b)

    return rule


def _solve_triangular(op: Any, a: Node, b: Node) -> Node:
    if op.unit_diagonal:
        a = m.where(np.eye(a.shape[-1], dtype=bool), 1.0, a)
    return m.solve_triangular(a, b, lower=op.lower)


def _extract_diagonal(op: Any, x: Node) -> Node:
    places = np.arange(x.size).reshape(x.shape).diagonal(op.offset, op.axis1, op.axis2)
    return m.ravel(x)[places]


def _plain(function: Rule) -> Rule:
    return lambda op, *inputs: function(*inputs)


def _along_axis(function: Rule) -> Rule:
    return lambda op, x: function(x, op.axis)


def _sorting(function: Rule) -> Rule:
    return lambda op, x, axis=None: function(x, op.axis if axis is None else int(axis))


def _argmax(op: Any, x: Node) -> Node:
    (axis,) = (None,) if op.axis is None or len(op.axis) == x.ndim else op.axis
    return m.argmax(x, axis)


# These also hold for a stack of matrices, so they serve inside a Blockwise.
BATCHED: dict[str, Rule] = {
    "Dot": _plain(m.matmul),
    "Cholesky": _cholesky,
    "SolveTriangular": _solver(_solve_triangular),
    "CholeskySolve": _solver(lambda op, a, b: m.cho_solve((a, op.lower), b)),
    "Solve": _solver(lambda op, a, b: m.solve(a, b, assume_a=op.assume_a)),
    "MatrixInverse": _plain(m.matrix_inverse),
    "Det": _plain(m.det),
    "SLogDet": _plain(lambda x: list(m.slogdet(x))),
}

TENSOR: dict[str, Rule] = {
    **BATCHED,
    "DimShuffle": _dimshuffle,
    **dict.fromkeys(["Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"], _subtensor),
    **dict.fromkeys(
        ["IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"], _inc_subtensor
    ),
    **dict.fromkeys(
        ["ViewOp", "DeepCopyOp", "ScalarFromTensor", "TensorFromScalar"], lambda op, x: x
    ),
    **dict.fromkeys(["SpecifyShape", "SpecifyAssumptions"], lambda op, x, *_: x),
    **dict.fromkeys(["XTensorFromTensor", "TensorFromXTensor", "Rename"], lambda op, x: x),
    **dict.fromkeys(["ZeroGrad", "DisconnectedGrad"], _plain(m.stop_gradient)),
    "MakeSlice": _plain(slice),
    "MakeVector": lambda op, *items: m.stack(items) if items else as_node(np.zeros(0)),
    "Join": _join,
    "Split": _split,
    "Alloc": lambda op, x, *shape: m.broadcast_to(without_padding(x), _lengths(shape)),
    "AllocEmpty": lambda op, *shape: as_node(np.zeros(_lengths(shape))),
    "Reshape": lambda op, x, shape: m.reshape(x, _lengths(shape)),
    "Sum": _along_axis(m.sum),
    "Prod": _along_axis(m.prod),
    "Max": _along_axis(m.max),
    "Min": _along_axis(m.min),
    "All": _along_axis(m.all),
    "Any": _along_axis(m.any),
    "Argmax": _argmax,
    "Softmax": _along_axis(m.softmax),
    "LogSoftmax": _along_axis(m.log_softmax),
    "LogSumExp": _along_axis(m.logsumexp),
    "LogAddExp": _plain(_folded(m.logaddexp)),
    "XLogY": _plain(m.xlogy),
    "XLog1PY": _plain(m.xlog1py),
    "CumOp": lambda op, x: (m.cumsum if op.mode == "add" else m.cumprod)(x, op.axis),
    "SortOp": _sorting(m.sort),
    "ArgSortOp": _sorting(m.argsort),
    "Repeat": lambda op, x, repeats: m.repeat(x, np.asarray(repeats), op.axis),
    "ExtractDiag": _extract_diagonal,
    "BlockDiagonal": _plain(m.block_diag),
    "IfElse": lambda op, condition, *branches: [
        m.where(condition, *branches[at :: op.n_outs]) for at in range(op.n_outs)
    ],
    "CheckParameterValue": lambda op, x, *conditions: m.guard(_all_hold(conditions), x),
    **dict.fromkeys(["Assert", "CheckAndRaise"], _asserted),
}


def _kind(op: Any) -> str | None:
    """Return the name of the class, unless a user's class merely shares a known name."""
    return type(op).__name__ if type(op).__module__.startswith(("pytensor.", "pymc.")) else None


def rule_for(op: Any) -> Rule | None:
    """Return the rule that translates an operation, if there is one."""
    kind = _kind(op)
    if kind == "Elemwise":
        return _elementwise if _kind(op.scalar_op) in SCALAR else None
    if kind == "Blockwise" and _kind(op.core_op) in BATCHED:
        core = BATCHED[type(op.core_op).__name__]
        return lambda op, *inputs: core(op.core_op, *inputs)
    if kind in SCALAR and type(op).__module__.startswith("pytensor.scalar"):
        return _plain(SCALAR[kind])
    return TENSOR.get(kind or "")


def like(variable: Any, result: Any) -> Any:
    """Return a rule's result with the dtype of the variable that it stands for."""
    if not hasattr(variable.type, "dtype"):
        return result
    node, dtype = as_node(result), standard_dtype(variable.type.dtype)
    return node if node.dtype == dtype else m.cast(node, dtype)
