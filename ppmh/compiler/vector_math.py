"""Transcendental functions as branch-free vector code, good to a few units in the last place."""

import functools
import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from ppmh.compiler.values import DOUBLE, INDEX, LONG, Value

_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # times an exponent, this is exact
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in a float's low bits
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING_FROM = 8
# These sum to π / 2. All but the last are so short that a number of turns times them is exact.
_QUARTER_TURN = (
    1.570796325802803,
    9.920935184482005e-10,
    6.123233932053594e-17,
    6.36831716351095e-25,
)
LARGEST_ANGLE = 2.0**26


def outlined(write: Callable[..., Value]) -> Callable[..., Value]:
    """Emit a function's body once per vector type; LLVM inlines it where that pays."""

    @functools.wraps(write)
    def call(*arguments: Value) -> Value:
        first = arguments[0]
        module, name = first.builder.module, f"{write.__name__}.{first.lanes}"
        if (function := module.globals.get(name)) is None:
            signature = ir.FunctionType(first.raw.type, [x.raw.type for x in arguments])
            function = ir.Function(module, signature, name)
            function.linkage = "internal"
            builder = ir.IRBuilder(function.append_basic_block())
            builder.ret(write(*(Value(builder, raw) for raw in function.args)).raw)
        inline = getattr(first.builder, "inlines", True)
        raws = [x.raw for x in arguments]
        return first.new(first.builder.call(function, raws, attrs=("alwaysinline",) * inline))

    return call


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate even and odd powers side by side, which halves the chain of dependent steps."""
    square = x * x

    def horner(series: Sequence[float]) -> Value:
        return functools.reduce(
            lambda total, c: total * square + c, series[-2::-1], x.like(series[-1])
        )

    return horner(coefficients[1::2]) * x + horner(coefficients[::2])


def _expm1_near_zero(x: Value) -> Value:
    return x + x * x * _polynomial(x, [1 / math.factorial(n) for n in range(2, 13)])


def _twice_arctanh(s: Value) -> Value:
    """Return log((1 + s) / (1 - s)) for |s| ≤ 0.172."""
    square = s * s
    return s * (2.0 + square * _polynomial(square, [2 / n for n in range(3, 21, 2)]))


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 1023) << 52).convert("bitcast", DOUBLE)


@outlined
def exp(x: Value) -> Value:
    x = (x > 710.0).choose(710.0, x)
    x = (x < -746.0).choose(-746.0, x)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    doublings = shifted - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    exponent = shifted.convert("bitcast", LONG)
    half = exponent >> 1  # two factors reach subnormal and infinite results
    return (1.0 + _expm1_near_zero(rest)) * _power_of_two(half) * _power_of_two(exponent - half)


@outlined
def log(x: Value) -> Value:
    subnormal = x < 2.0**-1022
    bits = subnormal.choose(x * 2.0**54, x).convert("bitcast", LONG)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = (bits - (exponent << 52)).convert("bitcast", DOUBLE)
    doublings = exponent.convert("trunc", INDEX).convert("sitofp", DOUBLE)
    doublings = subnormal.choose(doublings - 54.0, doublings)
    result = doublings * math.log(2) + _twice_arctanh((mantissa - 1.0) / (mantissa + 1.0))
    edge = (x < 0.0).choose(math.nan, x.equals(0.0).choose(-math.inf, x))
    return ((x > 0.0) & (x < math.inf)).choose(result, edge)


@outlined
def log1p(x: Value) -> Value:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + ((rounded > 0.0) & (rounded < math.inf)).choose(lost, 0.0)


@outlined
def expm1(x: Value) -> Value:
    return (abs(x) < 0.34).choose(_expm1_near_zero(x), exp(x) - 1.0)


@outlined
def tanh(x: Value) -> Value:
    shortfall = expm1(-2.0 * abs(x))
    return (shortfall / (shortfall + 2.0)).intrinsic("copysign", x)


@outlined
def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))  # LLVM shares this with a softplus of the same argument
    return (x >= 0.0).choose(1.0, small) / (1.0 + small)


@outlined
def softplus(x: Value) -> Value:
    small = exp(-abs(x))
    halve = small > math.sqrt(2) - 1
    ratio = halve.choose(small - 1.0, small) / (small + halve.choose(3.0, 2.0))
    return (x > 0.0).choose(x, 0.0) + (halve.choose(math.log(2), 0.0) + _twice_arctanh(ratio))


def _is_whole(x: Value) -> Value:
    return x.intrinsic("floor").equals(x)


@outlined
def power(x: Value, y: Value) -> Value:
    base = abs(x)
    size = (y.equals(0.0) | base.equals(1.0) & y.equals(y)).choose(1.0, exp(y * log(base)))
    whole = _is_whole(y)
    signed = (whole & ~_is_whole(0.5 * y)).choose(size.intrinsic("copysign", x), size)
    undefined = (x < 0.0) & (x > -math.inf) & ~whole
    return undefined.choose(math.nan, (x.equals(1.0) | y.equals(1.0)).choose(x, signed))


def log1mexp(x: Value) -> Value:
    return (x > -math.log(2)).choose(log(-expm1(x)), log1p(-exp(x)))


@outlined
def small_sine(x: Value) -> Value:
    return x * _polynomial(x * x, [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)])


def turned_sine(x: Value, quarters: int) -> Value:
    """Return sin(x + quarters π / 2) for |x| < LARGEST_ANGLE, by Cody and Waite's reduction."""
    shifted = x * (2 / math.pi) + _ROUNDER
    turns, rest = shifted - _ROUNDER, x
    for part in _QUARTER_TURN:
        rest = rest - turns * part
    terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(18)]
    square = rest * rest
    sine = rest + rest * square * _polynomial(square, terms[3::2])
    cosine = 1.0 + square * _polynomial(square, terms[2::2])
    quadrant = shifted.convert("bitcast", LONG) + quarters
    size = (quadrant & 1).equals(0).choose(sine, cosine)
    return (quadrant & 2).equals(0).choose(size, -size)


def _rising(x: Value) -> tuple[Value, Value, Value]:
    """Shift x to where Stirling's series holds; also return x (x + 1) ... and its derivative."""
    product, derivative = x, x.like(1.0)
    for step in range(1, _STIRLING_FROM):
        product, derivative = product * (x + step), derivative * (x + step) + product
    small = x < _STIRLING_FROM
    shifted = small.choose(x + _STIRLING_FROM, x)
    return shifted, small.choose(product, 1.0), small.choose(derivative, 0.0)


@outlined
def positive_gammaln(x: Value) -> Value:
    shifted, product, _ = _rising(x)
    inverse = 1.0 / shifted
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    series = inverse * _polynomial(inverse * inverse, terms) + 0.5 * (math.log(2 * math.pi) - 1)
    return (shifted - 0.5) * (log(shifted) - 1.0) + series - log(product)


@outlined
def positive_digamma(x: Value) -> Value:
    shifted, product, derivative = _rising(x)
    inverse = 1.0 / shifted
    square = inverse * inverse
    series = square * _polynomial(square, [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)])
    return log(shifted) - 0.5 * inverse - series - derivative / product
