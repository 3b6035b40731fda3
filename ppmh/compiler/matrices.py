"""Emits matrix algebra. Most of its work is in tiles of sums that stay in registers."""

from collections.abc import Iterator, Sequence
from typing import Any

from ppmh.compiler.frame import Slab
from ppmh.compiler.host import native_lanes
from ppmh.compiler.values import Value

_COLUMNS_AT_ONCE = 8  # independent running totals hide the latency of each product
_TILE_HEIGHT = 4
_SMALLEST_TILED_FACTOR = 7


def _tile_width() -> int:
    return 4 if native_lanes() == 8 else 3  # a tile's totals must fit in registers


def _at_most(x: Value, limit: Any) -> Value:
    return (x < limit).choose(x, limit)


def _products(
    out: Slab, a: Slab, b: Slab, rows: Sequence[Value], columns: Sequence[Value], span: Any
) -> Iterator[tuple[Value, Value, Value]]:
    """Yield each row i and column j with the sum of `a[i, k] b[k, j]` over `range(*span)`."""
    cells = [(row, column) for row in range(len(rows)) for column in range(len(columns))]
    total = out.totals(len(cells))
    for cell in range(len(cells)):
        total[cell] = out.memory.constant(0)
    with out.counting(*span) as k:
        left, right = [a[i, k] for i in rows], [b[k, j] for j in columns]
        for cell, (row, column) in enumerate(cells):
            total[cell] += left[row] * right[column]
    for cell, (row, column) in enumerate(cells):
        yield rows[row], columns[column], total[cell]


def _panel_products(
    out: Slab, a: Slab, b: Slab, rows: Any, columns: Any, span: Any
) -> Iterator[tuple[Value, Value, Value]]:
    """Do as `_products`, in a loop down a range of rows. Short tiles repeat their last values."""
    across = [_at_most(columns[0] + n, columns[1] - 1) for n in range(_tile_width())]
    with out.counting(0, (rows[1] - rows[0] + _TILE_HEIGHT - 1) / _TILE_HEIGHT) as tile:
        top = rows[0] + tile * _TILE_HEIGHT
        down = [_at_most(top + n, rows[1] - 1) for n in range(_TILE_HEIGHT)]
        yield from _products(out, a, b, down, across, span)


def _dot(out: Slab, a: Slab, b: Slab, i: Value, j: Value, span: Any) -> Value:
    return next(_products(out, a, b, [i], [j], span))[2]


def matmul(shape: tuple[int, ...], attr: Any, a: Slab, b: Slab, out: Slab) -> None:
    """Multiply tile by tile, skipping the zeros of triangular factors."""
    inner, a_triangle, b_triangle = attr
    height, width = _TILE_HEIGHT, _tile_width()
    with (
        out.counting(0, -(-shape[1] // width)) as across,
        out.counting(0, -(-shape[0] // height)) as down,
    ):
        # The last tiles step back, and write some values again.
        i = _at_most(down * height, shape[0] - height)
        j = _at_most(across * width, shape[1] - width)
        start, stop = i if a_triangle == "upper" else i.like(0), i.like(inner)
        start = (start < j).choose(j, start) if b_triangle == "lower" else start
        stop = _at_most(stop, i + height) if a_triangle == "lower" else stop
        stop = _at_most(stop, j + width) if b_triangle == "upper" else stop
        rows, columns = [i + n for n in range(height)], [j + n for n in range(width)]
        for row, column, total in _products(out, a, b, rows, columns, (start, stop)):
            out[row, column] = total


def cholesky(shape: tuple[int, ...], _: Any, a: Slab, out: Slab) -> None:
    """Take a panel of columns at a time: first what earlier panels give it, then its own part."""
    size, transposed = shape[0], out.transposed()
    tiled = size >= _SMALLEST_TILED_FACTOR
    width, rest = (_tile_width(), out) if tiled else (size, a)
    with out.counting(0, -(-size // width)) as panel:
        first, end = panel * width, _at_most(panel * width + width, size)
        if tiled:
            ranges = (first, size), (first, end), (0, first)
            for i, j, total in _panel_products(out, out, transposed, *ranges):
                out[i, j] = a[i, j] - total
        with out.counting(first, end) as j:
            pivot = (rest[j, j] - _dot(out, out, transposed, j, j, (first, j))).intrinsic("sqrt")
            out[j, j], inverse = pivot, 1.0 / pivot
            with out.counting(j + 1, size) as i:
                out[i, j] = (rest[i, j] - _dot(out, out, transposed, i, j, (first, j))) * inverse
                out[j, i] = pivot.like(0.0)


def cholesky_pullback(shape: tuple[int, ...], _: Any, factor: Slab, given: Slab, out: Slab) -> None:
    """Take a panel of columns at a time, from the last, as `cholesky` does from the first."""
    size = shape[0]
    tiled = size >= _SMALLEST_TILED_FACTOR
    width = _tile_width() if tiled else size
    with out.counting(0, -(-size // width)) as panel:
        end = size - panel * width
        first = end - _at_most(end, width)
        if tiled:
            ranges = (end, size), (first, end), (end, size)
            for i, j, total in _panel_products(out, out, factor, *ranges):
                out[i, j] = 0.5 * given[i, j] - total
        with out.counting(0, end - first) as done:
            j = end - 1 - done
            inverse = 1.0 / factor[j, j]
            with out.counting(end, size) as i:
                known = _dot(out, out, factor, i, j, (j + 1, end))
                out[i, j] = out[j, i] = (out[i, j] - known) * inverse
            with out.counting(0, done + 1) as step:
                i = end - 1 - step
                known = _dot(out, out, factor, i, j, (j + 1, size))
                out[i, j] = out[j, i] = (0.5 * given[i, j] - known) * inverse


def solve_lower(shape: tuple[int, ...], transposed: bool, a: Slab, b: Slab, out: Slab) -> None:
    size, columns = shape
    total = out.totals(_COLUMNS_AT_ONCE)

    def solve(chosen: list[Any]) -> None:
        with out.counting(0, size) as step:
            i = size - 1 - step if transposed else step
            for n, column in enumerate(chosen):
                total[n] = b[i, column]
            with out.counting(*((i + 1, size) if transposed else (0, i))) as k:
                factor = a[k, i] if transposed else a[i, k]
                for n, column in enumerate(chosen):
                    total[n] -= factor * out[k, column]
            inverse = 1.0 / a[i, i]
            for n, column in enumerate(chosen):
                out[i, column] = total[n] * inverse

    blocks, rest = divmod(columns, _COLUMNS_AT_ONCE)
    if blocks:
        with out.counting(0, blocks) as block:
            solve([block * _COLUMNS_AT_ONCE + n for n in range(_COLUMNS_AT_ONCE)])
    if rest:
        solve(list(range(columns - rest, columns)))
