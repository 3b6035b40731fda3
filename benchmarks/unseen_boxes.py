"""Effective draws per 1,000 calls on black boxes outside the race.

    python unseen_boxes.py                       # ppmh on the held-out boxes
    python unseen_boxes.py wedge --samplers pints emcee_de

Each box returns its log-density, a rough start and a way to draw from it exactly. The method is
that of race.py, from one seed, but judged at the 2%, 50% and 98% points, so that tails count.
"""

import argparse

import numpy as np
from outside_boxes import DEVELOPMENT, HELD_OUT
from race import BOX_SAMPLERS, judge
from scipy import special

EXACT_DRAWS = 200_000


def skewed():
    """Twelve mixed skew-normals, on scales from 1e-6 to 1e6."""
    mixing = np.eye(12) + 0.4 * np.random.default_rng(1).normal(size=(12, 12))
    mixing *= np.logspace(-6, 6, 12)
    unmixing = np.linalg.inv(mixing)

    def logp(x):
        z = x @ unmixing
        return special.log_ndtr(3 * z).sum() - 0.5 * z @ z

    def draw(rng, n):
        first, second = rng.normal(size=(2, n, 12))
        return (3 * np.abs(first) + second) / np.sqrt(10) @ mixing

    return logp, np.full(12, 1.5) @ mixing, draw


def wedge():
    """Five ordered exponentials."""

    def logp(x):
        return -x.sum() if x[0] > 0 and (x[1:] > x[:-1]).all() else -np.inf

    return logp, np.arange(1.0, 6.0), lambda rng, n: np.sort(rng.exponential(size=(n, 5)))


def shares():
    """Four betas, two of which have no limit at a bound."""
    a, b = np.array([0.7, 2, 30, 1]), np.array([3, 0.8, 5, 1])

    def logp(x):
        inside = ((x > 0) & (x < 1)).all()
        return (a - 1) @ np.log(x) + (b - 1) @ np.log1p(-x) if inside else -np.inf

    return logp, np.full(4, 0.5), lambda rng, n: rng.beta(a, b, (n, 4))


def wave():
    """A sine-shaped ridge in four dimensions."""

    def logp(x):
        return -0.5 * (x[0] ** 2 + ((x[1] - np.sin(2 * x[0])) / 0.2) ** 2 + x[2:] @ x[2:])

    def draw(rng, n):
        x = rng.normal(size=(n, 4))
        x[:, 1] = np.sin(2 * x[:, 0]) + 0.2 * x[:, 1]
        return x

    return logp, np.ones(4), draw


def rosenbrock():
    """A hybrid Rosenbrock, in which the third coordinate is about the first to the fourth power."""
    parents = [0, 1, 0]

    def logp(x):
        return -((x[0] - 1) ** 2) / 20 - 5 * np.sum((x[1:] - x[parents] ** 2) ** 2)

    def draw(rng, n):
        x = rng.normal([1, 0, 0, 0], np.sqrt([10, 0.1, 0.1, 0.1]), (n, 4))
        for child, parent in enumerate(parents, 1):
            x[:, child] += x[:, parent] ** 2
        return x

    return logp, np.full(4, 0.5), draw


def hierarchy():
    """A gamma precision, and nine normals that it governs."""

    def logp(x):
        return (
            6.5 * np.log(x[0]) - x[0] * (1 + 0.5 * ((x[1:] - 2) ** 2).sum())
            if x[0] > 0
            else -np.inf
        )

    def draw(rng, n):
        precision = rng.gamma(3, size=(n, 1))
        return np.hstack([precision, 2 + rng.normal(size=(n, 9)) / np.sqrt(precision)])

    return logp, np.ones(10), draw


def heavy():
    """A Student-t with 4 degrees of freedom, in 40 dimensions that are correlated in a row."""
    factor = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(*[np.arange(40)] * 2)))
    whitening = np.linalg.inv(factor)

    def draw(rng, n):
        return rng.normal(size=(n, 40)) @ factor.T / np.sqrt(rng.chisquare(4, (n, 1)) / 4)

    return lambda x: -22 * np.log1p(np.sum((whitening @ x) ** 2) / 4), np.full(40, 2.0), draw


def rate():
    """One inverse gamma, a thousand times smaller than its start."""

    def logp(x):
        return -3 * np.log(x[0]) - 1e-3 / x[0] if x[0] > 0 else -np.inf

    return logp, np.ones(1), lambda rng, n: 1e-3 / rng.gamma(2, size=(n, 1))


BOXES = (
    {box.__name__: box for box in (skewed, wedge, shares, wave, rosenbrock, hierarchy, heavy, rate)}
    | DEVELOPMENT
    | HELD_OUT
)


def measure(name, sampler, seed):
    logp, start, draw = BOXES[name]()
    levels = np.array([0.02, 0.5, 0.98])
    points = np.quantile(draw(np.random.default_rng(0), EXACT_DRAWS), levels, axis=0)
    reference = {"at": points, "below": levels[:, None] + 0 * points, "ess": EXACT_DRAWS}
    calls = []
    draws = BOX_SAMPLERS[sampler](lambda x: calls.append(None) or logp(x), start, seed)
    ess, z = judge({"x": draws}, {"x": reference})
    return f"{sampler} {1000 * ess / len(calls):.1f} (z {z:.1f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(HELD_OUT))
    parser.add_argument("--samplers", nargs="+", choices=BOX_SAMPLERS, default=["ppmh"])
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for name in args.names:
        cells = [measure(name, sampler, args.seed) for sampler in args.samplers]
        print(f"{name:10}", " | ".join(cells), flush=True)
