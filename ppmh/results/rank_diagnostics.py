"""R-hat and ESS of one element's draws, shaped (chain, draw), with the values that ArviZ gives.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). ArviZ's own
functions swap the process's warning filters, which is not safe while other threads sample.
"""

import numpy as np

from ppmh.graph import Array


def rhat(draws: Array) -> float:
    """Return the rank-normalised split R-hat, which is NaN for one chain or a constant."""
    if len(draws) < 2 or np.isnan(draws).any():
        return np.nan
    halves = _halves(draws)
    with np.errstate(all="ignore"):
        folded = np.abs(halves - np.median(halves))
        return max(_rhat(_normal_scores(halves)), _rhat(_normal_scores(folded)))


def bulk_ess(draws: Array) -> float:
    """Return the ESS of the normal scores of the ranks."""
    return np.nan if np.isnan(draws).any() else _ess(_normal_scores(_halves(draws)))


def mean_ess(draws: Array) -> float:
    """Return the ESS of the mean."""
    return _ess(_halves(draws))


def tail_ess(draws: Array) -> float:
    """Return the lesser ESS of the 5% and the 95% quantile."""
    with np.errstate(all="ignore"):
        return min(_ess(_halves(draws <= each)) for each in np.quantile(draws, [0.05, 0.95]))


def _halves(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _normal_scores(values: Array) -> Array:
    from scipy.special import ndtri

    _, places, counts = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[places].reshape(values.shape)


def _rhat(chains: Array) -> float:
    between, within = chains.mean(axis=1).var(ddof=1), chains.var(axis=1, ddof=1).mean()
    return float(np.sqrt(between / within + 1 - 1 / chains.shape[1]))


def _ess(chains: Array) -> float:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    if (chains == chains[0, 0]).all():
        return chains.size
    length, means = chains.shape[1], chains.mean(axis=1, keepdims=True)
    padded = 2 << (length - 1).bit_length()
    power = np.square(np.abs(np.fft.rfft(chains - means, padded))).mean(axis=0)
    covariances = np.fft.irfft(power, padded)[:length] / length
    within = covariances[0] * length / (length - 1)
    rho = 1 - (within - covariances) / (covariances[0] + means.var(ddof=1))
    rho[0] = 1
    pairs = rho[: 2 * max(1, (length - 1) // 2)].reshape(-1, 2).sum(axis=1)
    end = np.append(pairs[:-1] <= 0, True).argmax()
    last = rho[2 * end] if pairs[end] >= 0 else max(rho[2 * end], 0)
    time = 2 * np.minimum.accumulate(pairs[:end]).sum() - 1 + last
    return float(chains.size / max(time, 1 / np.log10(chains.size)))
