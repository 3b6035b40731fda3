"""Weighted sums of squares of affine expressions, reduced by orthogonal transformations.

Rows that read the same unknowns form a group, and Gram-Schmidt within each group leaves one row
per unknown; with one unknown, that row is the group's mean. What remains involves only the
unknowns that all rows share, and becomes one triangular factor. Nothing forms X'X, so the error
is that of rounding each column of the data (Björck, 1967).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.data import FLOAT, Array
from ppmh.graph.indexing import stack
from ppmh.graph.linalg import MATMUL, SOLVE_LOWER, as_product
from ppmh.graph.node import Node, as_node
from ppmh.graph.rewrites.grouping import Groups, distinct_rows
from ppmh.graph.rewrites.linear import Bracket, Summand, expand, is_moderate
from ppmh.graph.rewrites.rows import Rows, constant, look_up
from ppmh.graph.views import RESHAPE, TRANSPOSE, reshape

_MOST_PIVOTS = 32
_MOST_INDICATORS = 20_000_000  # entries of the 0/1 columns that stand in for short look-ups
_BLOCK = 4096  # rows per QR call, which then works within the cache
_NEGLIGIBLE = (4 * np.finfo(float).eps) ** 2


class _Shared(NamedTuple):
    """`columns.T @ unknowns`, where `unknowns` may be a scalar with one column."""

    unknowns: Node
    columns: Sequence[Array]


class _Grouped(NamedTuple):
    """`column * unknowns[labels]`."""

    unknowns: Node
    labels: Array
    column: Array


@dataclass
class _Affine:
    offset: Array
    shared: list[_Shared] = field(default_factory=list)
    grouped: list[_Grouped] = field(default_factory=list)


def sum_of_squares(rows: Rows, residual: Node, weight: Array, scale: Node | None) -> Node | None:
    """Return a cheap form of `sum(weight * scale * residual**2)`, if there is one.

    `residual` and `scale` are flat, and no weight is negative.
    """
    scales = None if scale is None else rows.groups(scale)
    if scale is not None and scales is None:
        return None
    affine = _as_affine(rows, residual)
    if affine is None or (plan := _cheapest_plan(affine, scales)) is None:
        return None
    count, groups = plan
    grouped = affine.grouped[:count]
    shared = affine.shared + list(map(_as_indicators, affine.grouped[count:]))
    columns = [part.column for part in grouped]
    columns += [*(column for part in shared for column in part.columns), affine.offset]
    if not _are_moderate(columns):
        return None

    total = as_node(0.0)
    if groups is not None:
        pivots = count if scale is None else len(columns)
        for kept, norms, coefficients in _eliminate(columns, weight, groups, pivots):
            members = groups.members[kept]
            row = _combination(shared, coefficients[count:])
            for part, coefficient in zip(grouped, coefficients, strict=False):
                if coefficient.any():
                    row += constant(coefficient) * look_up(part.unknowns, part.labels[members])
            squares = constant(norms) * ew.square(row)
            total += (squares if scale is None else squares * rows.pick(scale, members)).sum()
    if scale is None:
        factor = _triangular_factor(columns[count:], weight)
        width = len(columns) - count - 1
        total += ew.square(_combination(shared, factor[:width].T)).sum()
        total += np.square(factor[width:]).sum()
    if len(columns) <= 2:
        return total
    finite = _has_no_infinity([affine])
    if scale is not None and scales is not None:
        finite |= ~(rows.pick(scale, scales.members) > 0).all()
    return -ew.guard(finite, -total)


def sum_of_mixed_squares(rows: Rows, residual: Node, weight: Array) -> Node | None:
    """Return a cheap form of `sum(weight * residual**2)` for a matrix times affine vectors.

    This is a multivariate normal's distance. The sum is unchanged by a rotation of the long
    axis, and the data's QR factor supplies one that leaves only a few vectors.
    """
    while residual.op in (RESHAPE, TRANSPOSE):
        if residual.op is TRANSPOSE:
            weight = weight.transpose(np.argsort(residual.attr))
        (residual,) = residual.inputs
        weight = weight.reshape(residual.shape)
    if residual.op not in (MATMUL, SOLVE_LOWER) or residual.ndim != 2:
        return None
    by_rows = residual.op is MATMUL and residual.shape[0] > residual.shape[1]
    mixer, vectors = residual.inputs[::-1] if by_rows else residual.inputs
    vectors, weight = (vectors.T, weight.T) if by_rows else (vectors, weight)
    count, length = vectors.shape
    if not 0 < count <= min(_MOST_PIVOTS, length // 4) or np.any(weight != weight[0]):
        return None

    affines, tables = [], []
    for start in range(0, vectors.size, length):
        affine = _as_affine(rows, rows.pick(vectors, np.arange(start, start + length)))
        if affine is None or sum(part.unknowns.size for part in affine.grouped) > _MOST_PIVOTS:
            return None
        affine = _Affine(affine.offset, affine.shared + list(map(_as_indicators, affine.grouped)))
        affines.append(affine)
        tables.append([*(c for part in affine.shared for c in part.columns), affine.offset])
    distinct = {column.tobytes(): column for table in tables for column in table}
    if 2 * len(distinct) > length or not _are_moderate(list(distinct.values())):
        return None
    factor = _triangular_factor(list(distinct.values()), weight[0])
    rotated = dict(zip(distinct, factor.T, strict=True))
    few = stack(
        [
            _combination(affine.shared, np.array([rotated[column.tobytes()] for column in table]))
            for affine, table in zip(affines, tables, strict=True)
        ]
    )
    mixed = few.T @ mixer if by_rows else residual.op(mixer, few, attr=residual.attr)
    return -ew.guard(_has_no_infinity(affines), -ew.square(mixed).sum())


def _has_no_infinity(affines: Sequence[_Affine]) -> Node:
    """An infinite unknown makes a sum of squares infinite, but a zero in the factor gives NaN."""
    unknowns = [part.unknowns for affine in affines for part in affine.shared]
    unknowns += [part.unknowns for affine in affines for part in affine.grouped]
    return sum((ew.absolute(node).sum() for node in unknowns), as_node(0.0)) != np.inf


def _are_moderate(columns: Sequence[Array]) -> bool:
    return is_moderate(np.array([np.abs(column).max() for column in columns]))


def _as_affine(rows: Rows, flat: Node) -> _Affine | None:
    affine = _Affine(np.zeros(flat.shape))
    factors: dict[Bracket | None, Node] = {None: as_node(1.0)}
    scalars: dict[Node, Array] = {}
    for bracket in expand(Summand(flat)):
        if bracket.conditions:
            return None
        factor = factors[bracket] = factors[bracket.outer] * bracket.factor
        for core, weight, live in bracket.terms:
            column = np.broadcast_to(weight if live.all() else weight * live, flat.shape)
            if core.is_constant:
                column, core = np.where(live, column * core.attr, 0.0), as_node(1.0)
            if core.size == 1:
                unknown = factor * reshape(core, ())
                scalars[unknown] = scalars[unknown] + column if unknown in scalars else column
            elif (product := as_product(core)) is not None:
                matrix = product[0].T if np.all(column == 1) else product[0].T * column
                affine.shared.append(_Shared(factor * product[1], list(matrix.astype(FLOAT))))
            elif live.all() and (groups := rows.groups(core)) is not None:
                unknowns = factor * rows.pick(core, groups.members)
                affine.grouped.append(_Grouped(unknowns, groups.labels, column))
            else:
                return None
    affine.offset = scalars.pop(as_node(1.0), affine.offset)
    affine.shared += [_Shared(unknown, [column]) for unknown, column in scalars.items()]
    affine.grouped.sort(key=lambda part: (-part.unknowns.size, _varies(part.column)))
    return affine


def _varies(column: Array) -> bool:
    return bool(np.any(column != column[0]))


def _cheapest_plan(affine: _Affine, scales: Groups | None) -> tuple[int, Groups | None] | None:
    """Choose how many look-ups define the groups; the shorter ones become 0/1 columns."""
    length, sizes = len(affine.offset), [part.unknowns.size for part in affine.grouped]
    shared = sum(len(part.columns) for part in affine.shared)
    best, lowest = None, 0.8 * length * (3 * len(sizes) + shared + 3)
    groups = scales
    for count in range(min(len(sizes), _MOST_PIVOTS) + 1):
        if count:
            keys = [] if groups is None else [groups.labels]
            if (groups := distinct_rows([*keys, affine.grouped[count - 1].labels], length)) is None:
                break
        indicators = sum(sizes[count:])
        width = shared + indicators
        if scales is None:
            pivots = min(count, 1 + sum(_varies(part.column) for part in affine.grouped[:count]))
            estimate = width * (width + 3)
        else:
            pivots, estimate = count + width + 1, 0
        if groups is not None:
            estimate += min(length, len(groups.members) * pivots) * (3 * count + width + 3)
        if estimate < lowest and pivots <= _MOST_PIVOTS and indicators * length <= _MOST_INDICATORS:
            best, lowest = (count, groups), estimate
    return best


def _as_indicators(part: _Grouped) -> _Shared:
    levels = range(part.unknowns.size)
    return _Shared(part.unknowns, [part.column * (part.labels == level) for level in levels])


def _eliminate(
    columns: list[Array], weight: Array, groups: Groups, pivots: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Project the first columns out of the later ones, in place and within each group.

    Yields, for each pivot, the groups that have it, its squared norms and the coefficients.
    """
    floors = [_NEGLIGIBLE * groups.totals(weight * np.square(c)) for c in columns[:pivots]]
    for first, floor in enumerate(floors):
        pivot = columns[first]
        weighted = weight * pivot
        norms = groups.totals(weighted * pivot)
        kept = norms > floor
        if not kept.any():
            continue
        divisors = np.where(kept, norms, np.inf)
        coefficients = np.zeros((len(columns), len(norms)))
        coefficients[first] = 1.0
        for later in range(first + 1, len(columns)):
            for _ in range(2):  # the second pass removes the rounding error of the first
                step = groups.totals(weighted * columns[later]) / divisors
                columns[later] = columns[later] - step[groups.labels] * pivot
                coefficients[later] += step
        yield kept, norms[kept], coefficients[:, kept]


def _triangular_factor(columns: Sequence[Array], weight: Array) -> Array:
    factor = np.zeros((0, len(columns)))
    step = max(_BLOCK, 4 * len(columns))
    for start in range(0, len(weight), step):
        block = np.array([column[start : start + step] for column in columns])
        block *= np.sqrt(weight[start : start + step])
        factor = np.linalg.qr(np.vstack([factor, block.T]), mode="r")
    return factor


def _combination(shared: Sequence[_Shared], coefficients: Array) -> Node:
    """Return the affine expression that has these columns; the last one is its offset."""
    total, start = constant(coefficients[-1]), 0
    for unknowns, columns in shared:
        block = coefficients[start : start + len(columns)]
        start += len(columns)
        total += constant(block.T) @ unknowns if unknowns.shape else constant(block[0]) * unknowns
    return total
