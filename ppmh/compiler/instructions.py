"""The table from element-wise operation to instructions."""

import ctypes
import math
import operator
from collections.abc import Callable

import llvmlite.binding as llvm
from llvmlite import ir

from ppmh.compiler import vector_math
from ppmh.compiler.values import (
    DOUBLE,
    FLAG,
    INDEX,
    LONG,
    Value,
    counting,
    declare,
    stack_slot,
)
from ppmh.graph.elementwise import Special
from ppmh.graph.node import OPS
from ppmh.graph.noise import SCRAMBLE_ROUNDS

_LIBM = {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"}
_LIBM |= {name: name for name in ("tan", "sinh", "cosh")}


def _lane_by_lane(name: str, extra: list[ir.Value], *arguments: Value) -> Value:
    """Call a scalar C function on each lane."""
    kinds = [DOUBLE] * len(arguments) + [value.type for value in extra]

    def each_lane(*vectors: Value) -> Value:
        first = vectors[0]
        builder = first.builder
        function = declare(builder.module, name, DOUBLE, kinds)
        if not first.lanes:
            return first.new(builder.call(function, [x.raw for x in vectors] + extra))
        slot = stack_slot(builder, first.raw.type)
        builder.store(first.raw, slot, align=8)
        with counting(builder, 0, first.lanes) as lane:
            scalar = builder.call(function, [x.lane(lane).raw for x in vectors] + extra)
            partial = first.new(builder.load(slot, typ=first.raw.type, align=8))
            builder.store(partial.with_lane(lane, first.new(scalar)).raw, slot, align=8)
        return first.new(builder.load(slot, typ=first.raw.type, align=8))

    each_lane.__name__ = f"each.{name}"
    return vector_math.outlined(each_lane)(*arguments)


def _scipy_call(name: str, *arguments: Value) -> Value:
    """Call the all-double form of a function that SciPy exports to Cython."""
    from scipy.special import cython_special

    signature = f"double ({'double, ' * len(arguments)}int __pyx_skip_dispatch)".encode()
    capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    for key, capsule in cython_special.__pyx_capi__.items():
        named = key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        if named and capsule_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule) == signature:
            address = capsule_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(
                capsule, signature
            )
            llvm.add_symbol(f"scipy.{name}", address)
            return _lane_by_lane(f"scipy.{name}", [INDEX(0)], *arguments)
    raise TypeError(f"SciPy exports no C function {name} of {len(arguments)} doubles.")


def _mostly(usual: Value, quick: Value, exact: Callable[[], Value]) -> Value:
    """End an outlined function, which calls for `exact` only if some lane is not `usual`."""
    builder = quick.builder
    flags = usual.new(builder.bitcast((~usual).raw, ir.IntType(max(usual.lanes, 1))))
    with builder.if_then(flags.differs(0).raw, likely=False):
        builder.ret(usual.choose(quick, exact()).raw)
    return quick


def _circular(name: str, quarters: int) -> Callable[[Value], Value]:
    def write(x: Value) -> Value:
        quick = vector_math.turned_sine(x, quarters)
        return _mostly(
            abs(x) < vector_math.LARGEST_ANGLE, quick, lambda: _lane_by_lane(name, [], x)
        )

    write.__name__ = f"vector_{name}"
    return vector_math.outlined(write)


def _fast_if_positive(name: str, fast: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def either(x: Value) -> Value:
        return _mostly((x > 0.0) & (x < math.inf), fast(x), lambda: _scipy_call(name, x))

    either.__name__ = f"either.{name}"
    return vector_math.outlined(either)


@vector_math.outlined
def _log_ndtr(x: Value) -> Value:
    """`ndtr` and a vector logarithm are quicker than `log_ndtr`, short of underflow."""
    tail = _scipy_call("ndtr", -abs(x))
    quick = (x > 0.0).choose(vector_math.log1p(-tail), vector_math.log(tail))
    return _mostly(x > -30.0, quick, lambda: _scipy_call("log_ndtr", x))


def _exact_if_round(x: Value, y: Value, quick: Value) -> Value:
    """`exp(y log x)` misses 2 ** 3 and 8 ** (1 / 3), so C's `pow` takes such round numbers."""
    has_all_digits = (x.convert("bitcast", LONG) & 0xFFFF).differs(0) & x.differs(
        x.intrinsic("rint")
    )
    sixtieths = 60.0 * y
    usual = has_all_digits | sixtieths.differs(sixtieths.intrinsic("rint")) | y.equals(0.0)
    return _mostly(usual, quick, lambda: _lane_by_lane("pow", [], x, y))


@vector_math.outlined
def _power(x: Value, y: Value) -> Value:
    return _exact_if_round(x, y, vector_math.power(x, y))


@vector_math.outlined
def _constant_power(x: Value, y: Value, log_x: Value) -> Value:
    return _exact_if_round(x, y, y.equals(1.0).choose(x, vector_math.exp(y * log_x)))


def _safe_divisor(y: Value) -> Value:
    """Integer division by 0 or -1 can trap, and has remainder 0 in NumPy."""
    return y if y.is_real else (y.equals(0) | y.equals(-1)).choose(1, y)


def _remainder(x: Value, y: Value) -> Value:
    rest = x % _safe_divisor(y)
    return (rest.differs(0) & ((rest < 0) ^ (y < 0))).choose(rest + y, rest)


def _floor_divide(x: Value, y: Value) -> Value:
    rest = x % _safe_divisor(y)
    quotient = (x - rest) / _safe_divisor(y)
    quotient = (rest.differs(0) & ((rest < 0) ^ (y < 0))).choose(quotient - 1, quotient)
    if x.is_real:
        return y.equals(0).choose(x / y, quotient.intrinsic("rint"))
    return (y.equals(0) | y.equals(-1)).choose(x * y, quotient)


def _scramble(bits: Value) -> Value:
    for shift, factor in SCRAMBLE_ROUNDS:
        bits = (bits ^ bits.logical_shift(shift)) * factor
    return bits


def _unit_interval(bits: Value) -> Value:
    one_to_two = (bits.logical_shift(12) | (1023 << 52)).convert("bitcast", DOUBLE)
    return one_to_two - (1 - 2.0**-53)


def cast(x: Value, element: ir.Type) -> Value:
    if x.element == element:
        return x
    if element == FLAG:
        return x.differs(0)
    if x.element == FLAG:
        return x.convert("uitofp" if element == DOUBLE else "zext", element)
    if element == DOUBLE:
        return x.convert("sitofp", DOUBLE)
    return (abs(x) < 2.0**63).choose(x.convert("fptosi", LONG), -(2**63))


_VECTOR = ("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "softplus", "log1mexp", "small_sine")
INSTRUCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "negative": operator.neg,
    "absolute": abs,
    "sign": lambda x: (x > 0).choose(1, (x < 0).choose(-1, x)),
    "square": lambda x: x * x,
    "maximum": lambda x, y: ((x > y) | x.differs(x)).choose(x, y),
    "minimum": lambda x, y: ((x < y) | x.differs(x)).choose(x, y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "where": Value.choose,
    "guard": lambda valid, x: valid.choose(x, -math.inf),
    "stop_gradient": lambda x: x,
    "sin": _circular("sin", 0),
    "cos": _circular("cos", 1),
    "log_ndtr": _log_ndtr,
    "power": _power,
    "constant_power": _constant_power,
    "scramble": _scramble,
    "unit_interval": _unit_interval,
    "gammaln": _fast_if_positive("gammaln", vector_math.positive_gammaln),
    "psi": _fast_if_positive("psi", vector_math.positive_digamma),
    **{
        name: operator.methodcaller("intrinsic", name) for name in ("sqrt", "floor", "ceil", "rint")
    },
    **{name: getattr(vector_math, name) for name in _VECTOR},
}


def apply(name: str, *arguments: Value) -> Value:
    """Emit one element-wise operation on values of equal length."""
    if name in INSTRUCTIONS:
        return INSTRUCTIONS[name](*arguments)
    if name in _LIBM:
        return _lane_by_lane(_LIBM[name], [], *arguments)
    if isinstance(OPS[name], Special):
        return _scipy_call(name, *arguments)
    raise TypeError(f"The compiler has no instructions for `{name}`.")
