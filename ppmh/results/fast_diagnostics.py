"""R-hat and ESS of many elements: a quick estimate of all, and the exact figures of a few."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ppmh.graph import Array
from ppmh.results.rank_diagnostics import bulk_ess, rhat

FEWEST_DRAWS = 4  # per chain; ArviZ gives NaN for fewer
_CHUNK = 1 << 16  # values that are screened at once, so that they stay in the cache
_BATCHES = 64  # over all chains
_SUBSAMPLE = 101


def _moments(halves: Array) -> tuple[Array, Array]:
    """Return R-hat, and ESS by batch means, of values shaped (element, half chain, draw)."""
    elements, count, length = halves.shape
    size = length // min(length, -(-_BATCHES // count))
    whole = halves[..., : length - length % size]
    batches = np.einsum("echd->ech", whole.reshape(elements, count, -1, size)).astype(float) / size
    squares = np.einsum("ecd,ecd->e", whole, whole) / whole[0].size
    means = batches.mean(axis=2)
    within = (squares - np.square(means).mean(axis=1)).clip(0) * length / (length - 1)
    rhat = np.sqrt(means.var(axis=1, ddof=1) / within + (length - 1) / length)
    spread = squares - np.square(means.mean(axis=1))
    return rhat, count * length * spread / (size * batches.var(axis=(1, 2), ddof=1))


def _screen(values: Array) -> Array:
    """Return rough R-hat and bulk, folded and tail ESS of (element, chain, draw) values."""
    elements, chains, draws = values.shape
    flat = values.reshape(elements, -1)

    def halved(rows: Array) -> Array:
        return rows.reshape(values.shape)[..., draws % 2 :].reshape(elements, 2 * chains, -1)

    picks = np.sort(flat[:, np.linspace(0, chains * draws - 1, _SUBSAMPLE).astype(int)])
    low, middle, high = (picks[:, i, None] for i in (3, _SUBSAMPLE // 2, -4))
    # One indicator of both tails would mix well where only one of them does not.
    tails = (flat <= picks[:, i, None] for i in (_SUBSAMPLE // 20, -1 - _SUBSAMPLE // 20))
    tail_ess = np.fmin(*(_moments(halved(x.astype(np.float32)))[1] for x in tails))
    # Clipping stands in for ranks: outliers must not hide how the bulk mixes.
    width = np.where(high > low, high - low, np.maximum(np.abs(middle), 1e-300) * 1e-6)
    flat -= middle
    flat *= 1 / width
    halves = halved(flat.clip(-0.7, 0.7, out=flat).astype(np.float32))
    (rhat, ess), (folded_rhat, folded_ess) = _moments(halves), _moments(np.abs(halves))
    return np.stack([np.fmax(rhat, folded_rhat), ess, folded_ess, tail_ess])


class Screening:
    """Rough figures of every element of some draws. They are NaN where nothing varies."""

    def __init__(self, draws: Mapping[str, Array]) -> None:
        self._shapes = {name: array.shape[2:] for name, array in draws.items() if array.size}
        self._arrays = [x.reshape(*x.shape[:2], -1) for x in draws.values() if x.size]
        self._names = list(self._shapes)
        self._starts = np.cumsum([0, *(array.shape[2] for array in self._arrays)])
        with np.errstate(all="ignore"):
            figures = np.hstack([np.empty((4, 0)), *map(_screen, self._chunks())])
        self.rhat, self.ess, self.folded_ess, self.tail_ess = figures

    def _chunks(self) -> Iterator[Array]:
        pieces: list[Array] = []
        for array in self._arrays:
            step = max(8, _CHUNK // (array.shape[0] * array.shape[1]))
            for first in range(0, array.shape[2], step):
                pieces.append(array[..., first : first + step].transpose(2, 0, 1))
                count = sum(map(len, pieces))
                if count >= step:
                    yield np.concatenate(pieces, out=np.empty((count, *array.shape[:2])))
                    pieces = []
        if pieces:
            yield np.concatenate(pieces, out=np.empty((count, *array.shape[:2])))

    def _locate(self, element: int) -> tuple[int, int]:
        number = int(np.searchsorted(self._starts, element, side="right")) - 1
        return number, element - self._starts[number]

    def variable(self, element: int) -> str:
        return self._names[self._locate(element)[0]]

    def label(self, element: int) -> str:
        """Return an element's name, such as `beta[2]`."""
        name, index = self.variable(element), self._locate(element)[1]
        place = ", ".join(map(str, np.unravel_index(index, self._shapes[name] or 1)))
        return f"{name}[{place}]" if self._shapes[name] else name

    def series(self, element: int) -> Array:
        """Return an element's draws, shaped (chain, draw)."""
        number, index = self._locate(element)
        return self._arrays[number][..., index]

    def doubtful(self, least_ess: float, most_rhat: Any, least_tail_ess: float = 0) -> Array:
        """Return the elements whose exact figures might be beyond these limits, the worst first."""
        with np.errstate(all="ignore"):
            risk = np.fmax(least_ess / self.ess, 0.7 * (self.rhat - 1) / (most_rhat - 1))
            risk = np.fmax(risk, least_tail_ess / self.tail_ess)
        (elements,) = np.nonzero(risk > 0.45)
        return elements[np.argsort(-risk[elements])]

    def exact(self, element: int) -> tuple[float, float]:
        """Return the rank-normalised R-hat, which is NaN for one chain, and bulk ESS."""
        series = self.series(element)
        return rhat(series), bulk_ess(series)
