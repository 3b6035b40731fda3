"""The table of element-wise operations: NumPy value, dtype rule and derivatives."""

import math
import re
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from ppmh.graph.data import BOOL, FLOAT, INT, Shape, standard_dtype
from ppmh.graph.node import FUNCTIONS, OPS, Node, Op, as_node, trusted_constant
from ppmh.graph.patterns import Pattern
from ppmh.graph.views import BROADCAST, broadcast_to, common_shape

# (cotangent, result, *inputs) -> the input's cotangent. None stands for an unknown derivative.
Derivative = Callable[..., Node | None] | None
Identity = Callable[..., Node | None]  # (*inputs) -> a cheaper node of the same value

_ON_BOOLEANS = {  # as in NumPy and PyMC, True + True is True
    **dict.fromkeys(["add", "maximum"], "bitwise_or"),
    **dict.fromkeys(["multiply", "minimum"], "bitwise_and"),
}


def flat(*_: Node) -> None:
    """The derivative of a function that is constant between its steps: zero."""


def _widest(nodes: tuple[Node, ...], least: np.dtype) -> np.dtype:
    dtypes = {least, *(node.dtype for node in nodes)}
    return FLOAT if FLOAT in dtypes else INT if INT in dtypes else BOOL


def _input_dtypes(rule: str, inputs: tuple[Node, ...]) -> list[np.dtype]:
    if rule == "choice":
        return [BOOL, *[_widest(inputs[1:], BOOL)] * 2]
    if rule == "guard":
        return [BOOL, FLOAT]
    if rule == "bits" and any(node.dtype == FLOAT for node in inputs):
        raise TypeError("&, |, ^ and ~ need conditions or integers. Put comparisons in brackets.")
    least = {"real": FLOAT, "bits": BOOL}.get(rule, INT)
    return [_widest(inputs, least)] * len(inputs)


def compact(node: Node) -> Node:
    """Return the smallest node that broadcasts to this one."""
    if node.op is BROADCAST:
        return node.inputs[0]
    if node.is_constant and node.size > 1 and 0 in node.attr.strides:
        if not any(node.attr.strides):
            return as_node(node.attr.flat[0])
        kept = tuple(slice(None if stride else 1) for stride in node.attr.strides)
        core = node.attr[kept]
        return node if core.shape == node.shape else trusted_constant(core)
    return node


class Elementwise(Op):
    """An operation on broadcast inputs. `rule` says how their dtypes are promoted."""

    mixes, stacks = [()] * 3, True
    identity: Identity | None = None

    def __init__(self, name: str, function: Any, rule: str, *slopes: Derivative, price: int = 1):
        super().__init__(name)
        self.function, self.rule, self.derivatives, self.price = function, rule, slopes, price
        FUNCTIONS[name] = self

    def __call__(self, *operands: Any, attr: Any = None) -> Node:
        inputs = tuple(map(as_node, operands))
        if len(inputs) != len(self.derivatives):
            raise TypeError(f"{self.name} takes {len(self.derivatives)} arguments.")
        if self.name in _ON_BOOLEANS and all(x.dtype == BOOL for x in inputs):
            return OPS[_ON_BOOLEANS[self.name]](*inputs)
        return self.make(tuple(map(cast, inputs, _input_dtypes(self.rule, inputs))), attr)

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        shape = common_shape(*(node.shape for node in inputs))
        return shape, {"compare": BOOL, "scale": FLOAT}.get(self.rule, inputs[-1].dtype)

    def compute(self, node: Node, *values: Any) -> Any:
        return self.function(*values)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        if (derivative := self.derivatives[position]) is None:
            return super().pullback(node, cotangent, position)
        return derivative(cotangent, node, *node.inputs)

    def lower(self, node: Node, code: Any, *sources: Any) -> Any:
        return code.assign(code.result(node), self.name, sources)

    def takes(self, node: Node, position: int) -> Node | None:
        if self.rule not in ("choice", "guard") or not position:
            return None
        return node.inputs[0] if position == 1 else ~node.inputs[0]

    def carry(self, node: Node, position: int, pattern: Pattern) -> Pattern:
        gate = node.inputs[1 - position] if self is multiply else self.takes(node, position)
        read = gate.attr != 0 if gate is not None and gate.is_constant else True
        return pattern.spread(node.inputs[position].shape, node.shape, read)

    def simplify(self, node: Node) -> Node | None:
        cores = tuple(map(compact, node.inputs))
        if any(core is not source for core, source in zip(cores, node.inputs, strict=True)):
            return broadcast_to(self.make(cores, node.attr), node.shape)
        if self.identity is None or (simpler := self.identity(*node.inputs)) is None:
            return None
        return broadcast_to(cast(simpler, node.dtype), node.shape)


def describe(module: dict[str, Any]) -> None:
    """Give `help` the lines `name(arguments): meaning` of a module's docstring, each on its own."""
    for name, names, meaning in re.findall(r"(\w+)\((.+?)\): (.+)", module["__doc__"] or ""):
        module[name].__doc__ = f"{name}({names})\n\n{meaning}"
        parameters = [Parameter(x, Parameter.POSITIONAL_ONLY) for x in names.split(", ")]
        module[name].__signature__ = Signature(parameters)


class _Cast(Elementwise):
    def __call__(self, *operands: Any, attr: Any = None) -> Node:
        node = as_node(operands[0])
        return node if node.dtype == attr else self.make((node,), attr)

    def infer(self, inputs: tuple[Node, ...], attr: Any) -> tuple[Shape, np.dtype]:
        return inputs[0].shape, attr

    def compute(self, node: Node, *values: Any) -> Any:
        return np.asarray(values[0]).astype(node.dtype)


CAST = _Cast("cast", None, "", flat)


def cast(x: Any, dtype: Any) -> Node:
    """Convert to floats, integers or booleans."""
    if isinstance(x, Node) and x.dtype is dtype:
        return x
    return CAST(x, attr=standard_dtype(dtype))


def _scipy(name: str) -> Callable[..., Any]:
    def call(*values: Any) -> Any:
        import scipy.special  # a fifth of a second that many models never need

        return getattr(scipy.special, name)(*values)

    return call


def _numpy(name: str, rule: str, *derivatives: Derivative, price: int = 1) -> Elementwise:
    return Elementwise(name, getattr(np, name), rule, *derivatives, price=price)


class Special(Elementwise):
    """A function of `scipy.special`; compiled code calls its C entry point of the same name."""

    def __init__(self, name: str, *derivatives: Derivative) -> None:
        super().__init__(name, _scipy(name), "real", *derivatives, price=200)


def _same(g: Node, *_: Node) -> Node:
    return g


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1.0, small) / (1.0 + small)


def _log1mexp(x: Any) -> Any:
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def _power_by_base(g: Node, out: Node, x: Node, y: Node) -> Node:
    at_zero = where(y == 1, 1.0, where((y == 0) | (y > 1), 0.0, np.inf))
    return g * where(x == 0, at_zero, y * out * (1 / x))


def _power_by_exponent(g: Node, out: Node, x: Node, _: Node) -> Node:
    return g * out * log(where(x == 0, 1.0, x))


_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

add = _numpy("add", "number", _same, _same)
subtract = _numpy("subtract", "number", _same, lambda g, *_: -g)
multiply = _numpy("multiply", "number", lambda g, _, x, y: g * y, lambda g, _, x, y: g * x)
divide = _numpy(
    "divide",
    "real",
    lambda g, _, x, y: g * (1 / y),
    lambda g, out, x, y: -(g * out) * (1 / y),
    price=4,
)
floor_divide = _numpy("floor_divide", "number", flat, flat, price=4)
remainder = _numpy("remainder", "number", _same, lambda g, _, x, y: -g * (x // y), price=4)
power = _numpy("power", "real", _power_by_base, _power_by_exponent, price=36)
# x ** y for a constant x above zero, whose logarithm comes ready as a third input.
constant_power = Elementwise(
    "constant_power",
    lambda x, y, _: x**y,
    "real",
    None,
    lambda g, out, *x: g * out * x[2],
    None,
    price=18,
)
negative = _numpy("negative", "number", lambda g, *_: -g)
absolute = _numpy("absolute", "number", lambda g, _, x: g * sign(x))
sign: Elementwise = _numpy("sign", "number", flat)
square = _numpy("square", "number", lambda g, _, x: (2 * g) * x)
sqrt = _numpy("sqrt", "real", lambda g, out, x: (0.5 * g) / out, price=4)
floor = _numpy("floor", "real", flat)
ceil = _numpy("ceil", "real", flat)
rint = _numpy("rint", "real", flat)
maximum = _numpy(
    "maximum",
    "number",
    lambda g, _, x, y: where(x >= y, g, 0.0),
    lambda g, _, x, y: where(x >= y, 0.0, g),
)
minimum = _numpy(
    "minimum",
    "number",
    lambda g, _, x, y: where(x <= y, g, 0.0),
    lambda g, _, x, y: where(x <= y, 0.0, g),
)

exp = _numpy("exp", "real", lambda g, out, x: g * out, price=18)
expm1 = _numpy("expm1", "real", lambda g, _, x: g * exp(x), price=18)
log = _numpy("log", "real", lambda g, _, x: g / x, price=18)
log1p = _numpy("log1p", "real", lambda g, _, x: g / (1 + x), price=18)
sigmoid: Elementwise = Elementwise(
    "sigmoid", _sigmoid, "real", lambda g, out, x: g * out * sigmoid(-x), price=18
)
softplus = Elementwise(
    "softplus", lambda x: np.logaddexp(0.0, x), "real", lambda g, _, x: g * sigmoid(x), price=36
)
log1mexp = Elementwise(
    "log1mexp", _log1mexp, "real", lambda g, _, x: where(g == 0, 0.0, -g / expm1(-x)), price=72
)
sin = _numpy("sin", "real", lambda g, _, x: g * cos(x), price=24)
cos: Elementwise = _numpy("cos", "real", lambda g, _, x: -g * sin(x), price=24)
tan = _numpy("tan", "real", lambda g, out, x: g * (1 + square(out)), price=60)
arcsin = _numpy("arcsin", "real", lambda g, _, x: g / sqrt(1 - square(x)), price=60)
arccos = _numpy("arccos", "real", lambda g, _, x: -g / sqrt(1 - square(x)), price=60)
arctan = _numpy("arctan", "real", lambda g, _, x: g / (1 + square(x)), price=60)
arctan2 = _numpy(
    "arctan2",
    "real",
    lambda g, _, y, x: g * x / (square(x) + square(y)),
    lambda g, _, y, x: -g * y / (square(x) + square(y)),
    price=60,
)
sinh = _numpy("sinh", "real", lambda g, _, x: g * cosh(x), price=36)
cosh: Elementwise = _numpy("cosh", "real", lambda g, _, x: g * sinh(x), price=36)
tanh = _numpy("tanh", "real", lambda g, out, x: g * (1 - square(out)), price=36)

gammaln = Special("gammaln", lambda g, _, x: g * digamma(x))
digamma: Elementwise = Special("psi", lambda g, _, x: g * _trigamma(x))
erf = Special("erf", lambda g, _, x: g * _TWO_OVER_ROOT_PI * exp(-square(x)))
erfc = Special("erfc", lambda g, _, x: -g * _TWO_OVER_ROOT_PI * exp(-square(x)))
ndtr = Special("ndtr", lambda g, _, x: g * exp(-0.5 * square(x) - LOG_ROOT_TWO_PI))
ndtri = Special("ndtri", lambda g, out, x: g * exp(0.5 * square(out) + LOG_ROOT_TWO_PI))
log_ndtr = Special("log_ndtr", lambda g, out, x: g * exp(-0.5 * square(x) - LOG_ROOT_TWO_PI - out))
erfinv = Special("erfinv", lambda g, out, x: g * exp(square(out)) / _TWO_OVER_ROOT_PI)
gamma = Special("gamma", lambda g, out, x: g * out * digamma(x))
ndtri_exp = Special("ndtri_exp", lambda g, out, x: g * exp(x + 0.5 * square(out) + LOG_ROOT_TWO_PI))
i0e = Special("i0e", lambda g, out, x: g * (i1e(x) - sign(x) * out))
i1e: Special = Special(
    "i1e", lambda g, out, x: g * (i0e(x) - sign(x) * out - where(x == 0, 0.5, out / x))
)
owens_t = Special(
    "owens_t",
    lambda g, _, h, a: g * (0.5 - ndtr(a * h)) * exp(-0.5 * square(h) - LOG_ROOT_TWO_PI),
    lambda g, _, h, a: g * exp(-0.5 * square(h) * (1 + square(a))) / (2 * math.pi * (1 + a * a)),
)


def _trigamma(x: Node) -> Node:
    """Reflect to positive x, step up by 10, and sum the asymptotic series."""
    positive = where(x > 0, x, 1 - x)
    inverse = 1 / (positive + 10)
    series = as_node(0.0)
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * square(inverse)
    result = inverse * (1 + 0.5 * inverse + series)
    for step in range(10):
        result += 1 / square(positive + step)
    return where(x > 0, result, square(math.pi / sin(math.pi * x)) - result)


def _by_shape(position: int) -> Derivative:
    """A central difference of the logarithm, for a positive parameter with no closed form."""

    def derivative(g: Node, out: Node, *inputs: Node) -> Node:
        at = inputs[position]
        step = 1e-5 * minimum(at, sqrt(at))
        up, down = (
            out.op(*inputs[:position], at + h, *inputs[position + 1 :]) for h in (step, -step)
        )
        return where((up > 0) & (down > 0), g * out * log(up / down) / (2 * step), 0.0)

    return derivative


def _gamma_density(a: Node, x: Node) -> Node:
    return exp((a - 1) * log(x) - x - gammaln(a))


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    return exp((a - 1) * log(x) + (b - 1) * log1p(-x) + gammaln(a + b) - gammaln(a) - gammaln(b))


gammainc = Special("gammainc", _by_shape(0), lambda g, _, a, x: g * _gamma_density(a, x))
gammaincc = Special("gammaincc", _by_shape(0), lambda g, _, a, x: -g * _gamma_density(a, x))
betainc = Special("betainc", _by_shape(0), _by_shape(1), lambda g, _, *x: g * _beta_density(*x))
gammaincinv = Special("gammaincinv", _by_shape(0), lambda g, x, a, _: g / _gamma_density(a, x))
gammainccinv = Special("gammainccinv", _by_shape(0), lambda g, x, a, _: -g / _gamma_density(a, x))
betaincinv = Special(
    "betaincinv", _by_shape(0), _by_shape(1), lambda g, x, a, b, _: g / _beta_density(a, b, x)
)

less = _numpy("less", "compare", flat, flat)
less_equal = _numpy("less_equal", "compare", flat, flat)
greater = _numpy("greater", "compare", flat, flat)
greater_equal = _numpy("greater_equal", "compare", flat, flat)
equal = _numpy("equal", "compare", flat, flat)
not_equal = _numpy("not_equal", "compare", flat, flat)
bitwise_and = _numpy("bitwise_and", "bits", flat, flat)
bitwise_or = _numpy("bitwise_or", "bits", flat, flat)
bitwise_xor = _numpy("bitwise_xor", "bits", flat, flat)
invert = _numpy("invert", "bits", flat)

where: Elementwise = _numpy(
    "where",
    "choice",
    flat,
    lambda g, _, condition, x, y: where(condition, g, 0.0),
    lambda g, _, condition, x, y: where(condition, 0.0, g),
)
# guard(condition, x) is x where the condition holds and -inf elsewhere. Unlike `where`, it does
# not mask the derivative, which has no meaning at -inf.
guard = Elementwise("guard", lambda valid, x: np.where(valid, x, -np.inf), "guard", flat, _same)
stop_gradient = Elementwise("stop_gradient", lambda x: x, "real", flat)


class _Named(Op):
    """Gives a name to an expression, until its inputs are substituted."""

    folds = False

    def compute(self, node: Node, *values: Any) -> Any:
        return values[0]

    def make(self, inputs: tuple[Node, ...], attr: Any) -> Node:
        return Node(self, inputs, attr, *self.infer(inputs, attr), resizable=True)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return cotangent

    def rebuild(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        return inputs[0]


NAMED = _Named("named")
FUNCTIONS.update(positive=as_node, psi=OPS["psi"], expit=sigmoid, fabs=absolute)
