"""Functions of expressions, under the names that PyMC and NumPy give them."""

# ruff: noqa: F401
from numpy import pi

from ppmh import advice as _advice
from ppmh.graph.assembly import arange, eye, ones, zeros
from ppmh.graph.composite import (
    arctanh,
    betaln,
    clip,
    column_stack,
    diff,
    isfinite,
    isinf,
    isnan,
    log2,
    log10,
    log_softmax,
    logaddexp,
    logdiffexp,
    logical_and,
    logical_not,
    logical_or,
    logit,
    logsumexp,
    ones_like,
    softmax,
    xlog1py,
    xlogy,
    zeros_like,
)
from ppmh.graph.derived import (
    arccosh,
    arcsinh,
    argmax,
    argmin,
    argsort,
    block_diag,
    broadcast_arrays,
    cumprod,
    erfcinv,
    expand_packed_triangular,
    flat_outer,
    full,
    full_like,
    i0,
    i1,
    kron,
    kronecker,
    linspace,
    norm,
    repeat,
    sort,
    swapaxes,
    tile,
    trace,
    triu,
)
from ppmh.graph.elementwise import (
    absolute,
    arccos,
    arcsin,
    arctan,
    arctan2,
    betainc,
    bitwise_and,
    bitwise_or,
    cast,
    ceil,
    cos,
    cosh,
    digamma,
    equal,
    erf,
    erfc,
    erfinv,
    exp,
    expm1,
    floor,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    greater,
    greater_equal,
    guard,
    less,
    less_equal,
    log,
    log1mexp,
    log1p,
    log_ndtr,
    maximum,
    minimum,
    ndtr,
    ndtri,
    not_equal,
    power,
    rint,
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    sqrt,
    square,
    stop_gradient,
    tan,
    tanh,
    where,
)
from ppmh.graph.elimination import (
    cho_solve,
    det,
    logdet,
    matrix_inverse,
    slogdet,
    solve,
    solve_triangular,
)
from ppmh.graph.indexing import concatenate, scatter_add, stack, take
from ppmh.graph.linalg import (
    cholesky,
    diag,
    diagonal,
    dot,
    matmul,
    outer,
    tril,
)
from ppmh.graph.node import as_node
from ppmh.graph.reductions import all_true, any_true, cumsum, max, mean, min, prod, std, sum, var
from ppmh.graph.views import (
    broadcast_to,
    expand_dims,
    matrix_transpose,
    moveaxis,
    ravel,
    reshape,
    squeeze,
    transpose,
)

abs, round, sgn, sqr, pow = absolute, rint, sign, square, power
all, any, and_, or_ = all_true, any_true, bitwise_and, bitwise_or
eq, neq, lt, le, gt, ge = equal, not_equal, less, less_equal, greater, greater_equal
invlogit, expit, log1pexp, invprobit, probit = sigmoid, sigmoid, softplus, ndtr, ndtri
switch, flatten, constant, as_tensor, as_tensor_variable = where, ravel, as_node, as_node, as_node

__getattr__ = _advice.explainer(globals())
