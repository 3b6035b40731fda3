"""Functions of expressions, under the names that PyMC and NumPy give them.

The element-wise ones broadcast their arguments:

    absolute(x): The size of x, without its sign.
    sign(x): -1, 0 or 1, as x is negative, zero or positive.
    square(x): x times itself.
    sqrt(x): The square root.
    power(x, y): x to the power y, as a real number.
    floor(x): The largest whole number that is not above x.
    ceil(x): The smallest whole number that is not below x.
    rint(x): The nearest whole number; a half goes to the even neighbour.
    maximum(x, y): The larger of the two, or NaN if either is.
    minimum(x, y): The smaller of the two, or NaN if either is.
    exp(x): e to the power x.
    expm1(x): exp(x) - 1, accurately for x near 0.
    log(x): The natural logarithm.
    log1p(x): log(1 + x), accurately for x near 0.
    log1mexp(x): log(1 - exp(x)) for x ≤ 0, accurately at both ends.
    sigmoid(x): The logistic function 1 / (1 + exp(-x)), which turns log-odds into a probability.
    softplus(x): log(1 + exp(x)), without overflow.
    sin(x): The sine of an angle in radians.
    cos(x): The cosine of an angle in radians.
    tan(x): The tangent of an angle in radians.
    arcsin(x): The angle in [-π/2, π/2] whose sine is x.
    arccos(x): The angle in [0, π] whose cosine is x.
    arctan(x): The angle in (-π/2, π/2) whose tangent is x.
    arctan2(y, x): The angle in [-π, π] of the point (x, y).
    sinh(x): The hyperbolic sine.
    cosh(x): The hyperbolic cosine.
    tanh(x): The hyperbolic tangent.
    gamma(x): The gamma function, which is (x - 1)! at whole numbers.
    gammaln(x): The logarithm of the gamma function's size.
    digamma(x): The derivative of `gammaln`.
    gammainc(a, x): The regularised lower incomplete gamma function: P(Gamma(a, 1) ≤ x).
    gammaincc(a, x): The regularised upper incomplete gamma function: P(Gamma(a, 1) > x).
    betainc(a, b, x): The regularised incomplete beta function: P(Beta(a, b) ≤ x).
    erf(x): The error function.
    erfc(x): 1 - erf(x), accurately for large x.
    erfinv(x): The inverse of `erf`.
    ndtr(x): The probability that a standard normal value is below x.
    log_ndtr(x): The logarithm of `ndtr`, accurately in both tails.
    ndtri(p): The standard normal's quantile, which is the inverse of `ndtr`.
    equal(x, y): Whether x == y.
    not_equal(x, y): Whether x != y.
    less(x, y): Whether x < y.
    less_equal(x, y): Whether x <= y.
    greater(x, y): Whether x > y.
    greater_equal(x, y): Whether x >= y.
    bitwise_and(x, y): Whether both conditions hold; of integers, the bits that both have.
    bitwise_or(x, y): Whether either condition holds; of integers, the bits that either has.
    where(condition, x, y): x where the condition holds, and y elsewhere.
    guard(condition, x): The log-density x where the condition holds, and -inf elsewhere.
    stop_gradient(x): x itself, which gradients treat as a constant.
"""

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
    softmax,
    xlog1py,
    xlogy,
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
    ones_like,
    repeat,
    sort,
    swapaxes,
    tile,
    trace,
    triu,
    zeros_like,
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
from ppmh.graph.elementwise import describe as _describe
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

_describe(globals())
__getattr__ = _advice.explainer(globals())
