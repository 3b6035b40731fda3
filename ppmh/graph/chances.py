"""Logarithms of probabilities that would round to 0 or 1 if they were computed first.

An expression is multiplied out into a polynomial in factors whose logarithms are known exactly,
such as `sigmoid(z)` and `exp(z)`. A negative term means cancellation, so the 1 that it cancels is
written as `F + (1 - F)` for a distribution function F, or as `d / d` for a denominator d:

    1 - F G  =  (1 - F) + F (1 - G)           F - G  =  F (1 - G) - (1 - F) G

The terms are then added as logarithms. `log` and `log1p` do this to every argument, so it serves
all families and users' own formulas alike.
"""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.composite import log_softmax, logaddexp, logdiffexp, logsumexp, softmax
from ppmh.graph.data import FLOAT, Array, Shape
from ppmh.graph.indexing import CONCATENATE, GATHER
from ppmh.graph.linalg import MATMUL
from ppmh.graph.node import Node, as_node
from ppmh.graph.patterns import numbered
from ppmh.graph.reductions import PROD, SUM
from ppmh.graph.rewrites.rows import Rows, origins
from ppmh.graph.views import RESHAPE, View, broadcast_to

Polynomial = dict[tuple[int, ...], Array]  # from factors' sorted numbers to constant coefficients

_DEEPEST, _MOST_TERMS = 24, 16  # these bound the work for one logarithm
_ROOT_TWO = math.sqrt(2)
# Each is `low + width * cdf(stretch * z)`, as (low, width, cdf, stretch).
_S_SHAPED = {
    ew.sigmoid: (0, 1, ew.sigmoid, 1),
    ew.tanh: (-1, 2, ew.sigmoid, 2),
    ew.ndtr: (0, 1, ew.ndtr, 1),
    ew.erf: (-1, 2, ew.ndtr, _ROOT_TWO),
    ew.erfc: (0, 2, ew.ndtr, -_ROOT_TWO),
}


class _Unrecognised(Exception):
    """The expression is no short polynomial in factors with known logarithms."""


def stable_log(x: Node, offset: float = 0.0, slope: float = 1.0, depth: int = 0) -> Node | None:
    """Return `log(offset + slope * x)`, if the form of x gives it more accurately than x does."""
    if x.dtype != FLOAT or not x.inputs or depth > _DEEPEST:
        return None
    if (affine := _as_affine(x)) is not None:
        shift, factor, inner = affine
        if _moved_inputs(inner) or _as_affine(inner) or inner.op in (ew.maximum, ew.minimum):
            found = stable_log(inner, offset + slope * shift, slope * factor, depth + 1)
            return None if found is None else broadcast_to(found, x.shape)
    if x.op in (ew.maximum, ew.minimum):  # at a tie with a limit, the probability says more
        own, limit = sorted(x.inputs, key=lambda source: source.is_constant)
        x = ew.where(own < limit if x.op is ew.maximum else own > limit, limit, own)
    if sources := _moved_inputs(x):
        logs = [stable_log(source, offset, slope, depth + 1) for source in sources]
        if all(log is None for log in logs):
            return None
        plain = (offset + slope * source for source in sources)
        pairs = zip(plain, logs, strict=True)
        return _looked_up_only(
            _moved(x, [_masked_log(p) if log is None else log for p, log in pairs])
        )
    with contextlib.suppress(_Unrecognised), np.errstate(all="ignore"):
        algebra = _Algebra()
        terms = _plus(_constant(offset), _times(_constant(slope), algebra.expand(x, depth)))
        # What only adds positive terms is accurate as it is.
        if len(terms) == 1 or slope < 0 or algebra.has_subtracted or _subtracts(terms):
            return broadcast_to(algebra.log(algebra.cancelled(terms, unless_large=True)), x.shape)
    return None


def log_complement(y: Node, depth: int = 0, partly: bool = False) -> Node | None:
    """Return `log(1 - exp(y))`, if the form of y shows it to be the logarithm of a probability.

    With `partly` it is enough that some of the parts that y picks from have such a form.
    """
    if y.is_constant:
        return ew.log1mexp(y) if (y.attr <= 0).all() else None
    if not y.inputs or depth > _DEEPEST:
        return None
    first = y.inputs[0]
    if y.op is ew.log_ndtr:
        return ew.log_ndtr(-first)
    if y.op is ew.negative and first.op is ew.softplus:
        return -ew.softplus(-first.inputs[0])
    if y.op is ew.negative and first.op is ew.exp:  # 1 - exp(-t) is t where t may underflow
        return ew.where(first < 1e-17, first.inputs[0], ew.log1mexp(-ew.maximum(first, 1e-17)))
    if y.op is ew.log1mexp:
        return ew.where(first > 0, np.nan, first)
    if y.op is ew.subtract and y.inputs[1].op is ew.add and first.shape == y.shape:
        for axis in (*range(y.ndim), None):
            if log_softmax(first, axis) is y:
                return _log_of_other_classes(y, axis)
    if y.op is ew.guard:
        y = ew.where(first, y.inputs[1], -np.inf)
    found = {part: log_complement(part, depth + 1, partly) for part in _moved_inputs(y)}
    known = [part for part, log in found.items() if log is not None]
    if all(part.is_constant for part in known) or not (partly or len(known) == len(found)):
        return None
    return _moved(y, [ew.log1mexp(x) if found[x] is None else found[x] for x in _moved_inputs(y)])


def summed_axes(part: Node, total: Node) -> tuple[int, ...] | None:
    """Return the axes along which `part / total` adds up to 1, if `total` is the sum of `part`."""
    inner = total.inputs[0] if total.op is RESHAPE else total
    if inner.op is not SUM or inner.inputs[0] is not part:
        return None
    kept = tuple(1 if axis in inner.attr else n for axis, n in enumerate(part.shape))
    return inner.attr if (1,) * (part.ndim - total.ndim) + total.shape == kept else None


def _log_of_other_classes(log_p: Node, axis: Any) -> Node:
    leads = log_p > -0.5  # at most one class does
    others = logsumexp(ew.where(leads, -np.inf, log_p), axis, keepdims=True)
    return ew.where(leads, others, ew.log1mexp(ew.minimum(log_p, -0.5)))


def _masked_log(p: Node) -> Node:
    """An element that nothing picks may be zero, and must not put NaN in the gradient."""
    return ew.where(p == 0, -np.inf, ew.log(p))


def _as_affine(x: Node) -> tuple[float, float, Node] | None:
    """Return (shift, factor, inner), if x is `shift + factor * inner` by a sum or a sign."""
    if x.op is ew.negative:
        return 0.0, -1.0, x.inputs[0]
    if x.op is ew.subtract and x.inputs[0].is_constant and x.inputs[0].size == 1:
        return x.inputs[0].attr.item(), -1.0, x.inputs[1]
    return None


def _moved_inputs(x: Node) -> tuple[Node, ...]:
    """Return the inputs whose elements make up x, if it only picks and arranges them."""
    if isinstance(x.op, View) or x.op is GATHER:
        return x.inputs[:1]
    return x.inputs if x.op is CONCATENATE else x.inputs[1:] if x.op is ew.where else ()


def _moved(x: Node, sources: list[Any]) -> Node:
    """Pick and arrange other sources as x does its own."""
    if x.op is not ew.where:
        return x.op.rebuild(x, (*sources, *x.inputs[len(sources) :]))
    first, second = sources
    if first.op is second.op and first.op in (ew.negative, ew.softplus, ew.log_ndtr):
        return first.op(_moved(x, [first.inputs[0], second.inputs[0]]))  # one call for both
    return ew.where(x.inputs[0], first, second)


def _looked_up_only(x: Node) -> Node:
    """Return x. If it looks up a few elements of a table, the others are not computed."""
    if x.op is not GATHER or 2 * x.size > x.inputs[0].size or (places := origins(x)) is None:
        return x
    table = x.inputs[0]
    parts, axis = (table.inputs, table.attr) if table.op is CONCATENATE else ((table,), 0)
    owners = np.concatenate([np.full(part.shape, n) for n, part in enumerate(parts)], axis)
    within = np.concatenate([numbered(part.shape) for part in parts], axis)
    owners, within = owners.ravel()[places], within.ravel()[places]
    picked = [Rows().pick(parts[n], within[owners == n]) for n in np.unique(owners)]
    back = np.argsort(np.argsort(owners, kind="stable")).reshape(x.shape)
    return CONCATENATE(*picked, attr=0)[back] if picked else x


def _constant(value: Any) -> Polynomial:
    return {(): np.asarray(value, FLOAT)} if np.any(value) else {}


def _subtracts(terms: Polynomial) -> bool:
    return any((coefficient < 0).any() for coefficient in terms.values())


def _plus(first: Polynomial, second: Polynomial) -> Polynomial:
    terms = dict(first)
    for factors, coefficient in second.items():
        total, size = terms.get(factors, 0.0) + coefficient, abs(coefficient)
        # 1 - 0.95 - 0.05 is meant to be 0.
        rounding = np.minimum(1e-10 * size, np.finfo(FLOAT).eps * np.maximum(size, 1))
        terms[factors] = np.where(abs(total) <= rounding, 0.0, total)
        if not terms[factors].any():
            del terms[factors]
    if len(terms) > _MOST_TERMS:
        raise _Unrecognised
    return terms


def _times(first: Polynomial, second: Polynomial) -> Polynomial:
    products = ({tuple(sorted(a + b)): first[a] * second[b]} for a in first for b in second)
    return functools.reduce(_plus, products, {})


def _minus(first: Polynomial, second: Polynomial) -> Polynomial:
    return _plus(first, {factors: -coefficient for factors, coefficient in second.items()})


class _Algebra:
    """Polynomials in nonnegative factors, each of which is known by its logarithm."""

    def __init__(self) -> None:
        self._numbers: dict[Node, int] = {}  # by the factor's logarithm
        self._ones: dict[int, Polynomial] = {}  # ways to write 1 that hold this factor
        self._expanded: dict[Node, Polynomial] = {}
        self.has_subtracted = False

    def expand(self, x: Node, depth: int) -> Polynomial:
        """Multiply an expression out."""
        if x.is_constant and np.isfinite(x.attr).all():
            return _constant(ew.compact(x).attr)
        if not x.inputs or x.dtype != FLOAT or depth > _DEEPEST:
            raise _Unrecognised
        if x not in self._expanded:
            self._expanded[x] = self._open(x, depth + 1)
        return self._expanded[x]

    def cancelled(self, terms: Polynomial, unless_large: bool = False) -> Polynomial:
        """Return an equal polynomial, without negative terms if that can be done."""
        one = _constant(1)
        for number in reversed(self._ones):
            if not _subtracts(terms):
                break
            degree = max(factors.count(number) for factors in terms)
            padded = (
                functools.reduce(_times, [self._ones[number]] * (degree - f.count(number)), {f: c})
                for f, c in terms.items()
            )
            terms = functools.reduce(_plus, padded, {})
            one = functools.reduce(_times, [self._ones[number]] * degree, one)
        is_large = not _subtracts(terms) and all(np.all(terms.get(f, 0) > 0) for f in one)
        if unless_large and is_large:
            raise _Unrecognised  # it never comes near zero
        return terms

    def log(self, terms: Polynomial) -> Node:
        """Return the logarithm of a sum of positive terms, or of a difference of two alike."""
        known = list(self._numbers)
        logs = [sum((known[n] for n in f), ew.log(abs(c))) for f, c in terms.items()]
        if not _subtracts(terms):
            return functools.reduce(logaddexp, logs) if logs else as_node(-np.inf)
        if len(terms) == 2 and not np.any(sum(terms.values())):
            for coefficient, pair in zip(terms.values(), (logs, logs[::-1]), strict=True):
                if (coefficient >= 0).all():
                    return logdiffexp(*pair)
        raise _Unrecognised

    def _log_if_nonnegative(self, terms: Polynomial) -> Node | None:
        terms = self.cancelled(terms)
        return None if _subtracts(terms) else self.log(terms)

    def _log_of(self, x: Node, depth: int) -> Node:
        if (log := self._log_if_nonnegative(self.expand(x, depth))) is None:
            raise _Unrecognised
        return broadcast_to(log, x.shape)

    def _factor(self, log: Node, log_rest: Node | None = None) -> Polynomial:
        """Return `exp(log)`. For a probability, `log_rest` is the logarithm of its complement."""
        number = self._numbers.setdefault(log, len(self._numbers))
        factor: Polynomial = {(number,): np.ones(())}
        if log_rest is not None:
            if (other := self._numbers.get(log_rest)) in self._ones and other != number:
                return _minus(_constant(1), self._factor(log_rest))
            self._ones[number] = _plus(factor, self._factor(log_rest))
        return factor

    def _open(self, x: Node, depth: int) -> Polynomial:
        op, first, last = x.op, x.inputs[0], x.inputs[-1]
        self.has_subtracted |= op is ew.subtract
        if op in (ew.add, ew.subtract, ew.multiply, ew.square):
            combine = {ew.add: _plus, ew.subtract: _minus}.get(op, _times)
            return combine(self.expand(first, depth), self.expand(last, depth))
        if op is ew.negative:
            return _minus({}, self.expand(first, depth))
        if op is ew.divide:
            return self._quotient(first, last, depth)
        if op in (ew.exp, ew.expm1):
            return _minus(self._factor(first, log_complement(first)), _constant(op is ew.expm1))
        if op in _S_SHAPED:
            low, width, cdf, stretch = _S_SHAPED[op]
            z = stretch * first
            log = ew.log_ndtr(z) if cdf is ew.ndtr else -ew.softplus(-z)
            chance = self._factor(log, log_complement(log))
            return _plus(_constant(low), _times(_constant(width), chance))
        if op is ew.constant_power:
            return self._factor(x.inputs[1] * last)
        if op is ew.power:
            log = self._log_of(first, depth)
            at_zero = ew.where(last == 0, 0.0, -np.inf * ew.sign(last))
            return self._factor(ew.where(log > -np.inf, last * log, at_zero))
        if op is PROD:
            return self._factor(self._log_of(first, depth).sum(x.attr))
        if op in (SUM, MATMUL):
            return self._weighted_sum(x, depth)
        return self._arranged(x, depth)

    def _weighted_sum(self, x: Node, depth: int) -> Polynomial:
        """Return a sum of probabilities with weights of known total, as in a mixture.

        The same sum of their complements is what it lacks of that total.
        """
        inner = x.inputs[0]
        if x.op is MATMUL:
            a, b = x.inputs
            pairs = [(a, b, a.shape, (-1,)), (b, a, b.shape, (-2,))]
        else:
            orders = [inner.inputs, inner.inputs[::-1]] if inner.op is ew.multiply else []
            pairs = [(w, p, inner.shape, x.attr) for w, p in [*orders, (as_node(1.0), inner)]]
        for number, (weights, chances, shape, axes) in enumerate(pairs):
            if (total := self._total(weights, shape, axes, depth)) is None:
                continue
            rest = _minus(_constant(1), terms := self.expand(chances, depth))
            if _subtracts(self.cancelled(terms)) or (log := self._log_if_nonnegative(rest)) is None:
                break
            others = broadcast_to(ew.exp(log), chances.shape)
            if x.op is MATMUL:
                lack = others @ weights if number else weights @ others
            else:
                lack, total = (weights * others).sum(axes), total.squeeze(axes)
            # Neither sum is negative: `abs` only keeps `log` from opening it again.
            logs = (_masked_log(abs(each)) - np.log(total) for each in (x, lack))
            return _times(_constant(total), self._factor(*logs))
        raise _Unrecognised

    def _total(self, weights: Node, shape: Shape, axes: Shape, depth: int) -> Array | None:
        """Return the sums along some axes of nonnegative weights, if their form shows them."""
        if weights.is_constant:
            total = np.broadcast_to(weights.attr, shape).sum(axes, FLOAT, keepdims=True)
            is_valid = (weights.attr >= 0).all() and ((total > 0) & (total < np.inf)).all()
            return np.where(abs(total - 1) < 1e-14, 1.0, total) if is_valid else None
        moves = []
        while (moved := origins(weights)) is not None:
            moves.append((moved, weights.shape))
            weights = weights.inputs[0]
        if len(axes) != 1 or not self._is_simplex(weights, depth):
            return None
        places, length = numbered(weights.shape), weights.shape[-1]
        for moved, own in reversed(moves):
            places = places.ravel()[moved].reshape(own)
        rows = np.moveaxis(np.broadcast_to(places, shape), axes[0], -1)
        starts = rows[..., :1] // length * length
        is_whole = rows.shape[-1] == length and (rows == starts + np.arange(length)).all()
        return np.ones((1,) * len(shape)) if is_whole else None

    def _is_simplex(self, x: Node, depth: int) -> bool:
        """Return whether the last axis is sure to hold probabilities that add up to 1."""
        last = x.ndim - 1
        with contextlib.suppress(_Unrecognised):
            if x.op is ew.exp and x.inputs[0].op is ew.subtract and x.inputs[0].inputs[0].ndim:
                axes = (-1, None) if x.ndim == 1 else (-1,)
                return any(softmax(x.inputs[0].inputs[0], axis) is x for axis in axes)
            if x.op is ew.divide and summed_axes(*x.inputs) == (last,):
                return not _subtracts(self.cancelled(self.expand(x.inputs[0], depth)))
            if x.op is CONCATENATE and x.attr == last and len(x.inputs) == x.shape[-1]:
                parts = [self.expand(part, depth) for part in x.inputs]
                is_one = not self.cancelled(functools.reduce(_minus, parts, _constant(1)))
                return is_one and not any(_subtracts(self.cancelled(part)) for part in parts)
        return False

    def _quotient(self, top: Node, bottom: Node, depth: int) -> Polynomial:
        if (axes := summed_axes(top, bottom)) is not None:
            log = log_softmax(self._log_of(top, depth), axes)
            return self._factor(log, _log_of_other_classes(log, axes))
        above = self.expand(top, depth)
        total = bottom.inputs[0] if bottom.op is RESHAPE else bottom
        if total.op is SUM:
            log = logsumexp(self._log_of(total.inputs[0], depth), total.attr)
            return _times(above, self._factor(-log.reshape(bottom.shape)))
        below = self.expand(bottom, depth)
        if bottom.is_constant and bottom.attr.all():
            return _times(above, _constant(1 / below[()]))
        inverse = self._factor(-self._log_of(bottom, depth))
        if len(below) > 1:
            self._ones[next(iter(inverse))[0]] = _times(below, inverse)
        return _times(above, inverse)

    def _arranged(self, x: Node, depth: int) -> Polynomial:
        """Return what picks and arranges nonnegative values, or their complements, as a factor."""
        sources = _moved_inputs(x)
        values = [self.expand(source, depth) for source in sources]

        def log(each: list[Polynomial]) -> Node | None:
            logs = [*map(self._log_if_nonnegative, each)]
            if not logs or any(log is None for log in logs):
                return None
            return _moved(x, [broadcast_to(a, b.shape) for a, b in zip(logs, sources, strict=True)])

        own, rest = log(values), log([_minus(_constant(1), terms) for terms in values])
        if own is not None:
            return self._factor(own, rest)
        if rest is None:
            raise _Unrecognised
        return _minus(_constant(1), self._factor(rest))
