"""Black boxes outside the family that `Fitted` fits, each with a way to draw from it exactly.

Each builder returns the log-density, a rough start and `draw(rng, n)`. The parts of `Fitted` were
chosen on `DEVELOPMENT`. `HELD_OUT` only measures the result.
"""

import numpy as np
from scipy import special


def rotation(size, seed):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))[0]


def on_a_grid(logp, low, high, cells):
    """Return `draw` for a few positive unknowns, by quadrature over their logarithms."""

    def draw(rng, n):
        width = np.log(np.divide(high, low)) / cells
        axes = np.log(low) + width * (np.arange(cells)[:, None] + 0.5)
        grid = np.stack(np.meshgrid(*axes.T), axis=-1).reshape(-1, len(low))
        heights = np.concatenate([logp(np.exp(x).T) for x in np.array_split(grid, cells)])
        chosen = rng.choice(grid, n, p=special.softmax(heights + grid.sum(axis=1)))
        return np.exp(chosen + width * rng.uniform(-0.5, 0.5, chosen.shape))

    return draw


def log_gammas(size=10, seed=1):
    """Rotated logs of gamma variables: every direction is skewed, and no axis shows it."""
    mixing = rotation(size, seed) * np.logspace(-1, 1, size)
    unmixing = np.linalg.inv(mixing)

    def logp(x):
        z = x @ unmixing
        return (2 * z - np.exp(z.clip(max=300))).sum()

    return (
        logp,
        np.ones(size) @ mixing,
        lambda rng, n: np.log(rng.gamma(2, size=(n, size))) @ mixing,
    )


def students():
    """Six rotated, independent Student-t variables with 3 degrees of freedom."""
    turn = rotation(6, 2)

    def logp(x):
        return -2 * np.log1p((turn @ x) ** 2 / 3).sum()

    return logp, np.full(6, 2.0), lambda rng, n: rng.standard_t(3, (n, 6)) @ turn


def bent(curve, size, width, seed):
    """Return a rotated ridge on which the second coordinate is a curve in the first."""
    turn = rotation(size, seed)

    def logp(x):
        z = turn @ x
        z[1] = (z[1] - curve(z[0])) / width
        return -0.5 * z @ z

    def draw(rng, n):
        z = rng.normal(size=(n, size))
        z[:, 1] = curve(z[:, 0]) + width * z[:, 1]
        return z @ turn

    return logp, np.ones(size), draw


def hyperbola():
    """A rotated ridge with two straight arms, in five dimensions."""
    return bent(lambda z: 2 * np.sqrt(0.3 + z * z), 5, 0.15, 3)


def spiral():
    """A thin ridge that winds round the first axis."""

    def logp(x):
        off = (x[1] - np.cos(2 * x[0])) ** 2 + (x[2] - np.sin(2 * x[0])) ** 2
        return -0.5 * (x[0] ** 2 + off / 0.01)

    def draw(rng, n):
        t = rng.normal(size=n)
        return np.column_stack([t, np.cos(2 * t), np.sin(2 * t)]) + rng.normal(size=(n, 3)) * [
            0,
            0.1,
            0.1,
        ]

    return logp, np.array([0.2, 1.0, 0.2]), draw


def groups():
    """A mean, a half-normal scale and six logistic effects, written centred."""

    def logp(x):
        if x[1] <= 0:
            return -np.inf
        z = np.abs(x[2:] - x[0]) / x[1]
        prior = -0.5 * x[0] ** 2 - 4 * np.log(x[1]) - x[1] ** 2
        return prior - (z + 2 * np.log1p(np.exp(-z))).sum()

    def draw(rng, n):
        mean, scale = rng.normal(size=(n, 1)), np.sqrt(rng.gamma(1.5, size=(n, 1)))
        return np.hstack([mean, scale, mean + scale * rng.logistic(size=(n, 6))])

    return logp, np.linspace(0.5, 1.5, 8), draw


def simplex():
    """Six of a Dirichlet's seven shares: walls on the axes and across them."""
    counts = np.array([1, 1.5, 2, 4, 8, 1, 1.2])

    def logp(x):
        whole = np.append(x, 1 - x.sum())
        return (counts - 1) @ np.log(whole) if whole.min() > 0 else -np.inf

    return logp, np.full(6, 0.1), lambda rng, n: rng.dirichlet(counts, n)[:, :6]


def saturation():
    """The height and rate of a saturating curve, from six points that barely level off."""
    t, y = np.array([1, 2, 3, 4, 5, 7.0]), np.array([6.1, 8.3, 16.0, 14.8, 17.6, 21.9])

    def logp(x):
        inside = (x[0] > 0) & (x[0] < 100) & (x[1] > 0) & (x[1] < 6)
        curve = -x[0] * np.expm1(-np.multiply.outer(t, np.abs(x[1])))
        return np.where(inside, -3 * np.log(((curve.T - y) ** 2).sum(axis=-1)), -np.inf)

    return logp, np.array([20.0, 0.5]), on_a_grid(logp, [3, 0.005], [100, 6], 1000)


def harmonics(count=3, seed=4):
    """A level, a noise scale, and the amplitudes and phases of some waves, from 24 points."""
    angles = np.outer(np.arange(24), np.arange(1, count + 1)) * 2 * np.pi / 24
    design = np.hstack([np.ones((24, 1)), np.cos(angles), np.sin(angles)])
    y = 10 + np.cos(angles) @ (3 / np.arange(1, count + 1))
    y += np.random.default_rng(seed).normal(size=24)

    def logp(x):
        heights, phases = x[2 : 2 + count], x[2 + count :]
        if x[1] <= 0 or heights.min() <= 0 or np.abs(phases).max() > np.pi:
            return -np.inf
        errors = (y - x[0] - np.cos(angles - phases) @ heights) / x[1]
        return np.log(heights).sum() - 25 * np.log(x[1]) - 0.5 * errors @ errors

    def draw(rng, n):
        best, squares = np.linalg.lstsq(design, y)[:2]
        noise = np.sqrt(squares / rng.chisquare(24 - len(best), (n, 1)))
        b = best + noise * rng.normal(size=(n, len(best))) / np.linalg.norm(design, axis=0)
        waves = b[:, 1 : 1 + count] + 1j * b[:, 1 + count :]
        return np.hstack([b[:, :1], noise, np.abs(waves), np.angle(waves)])

    return logp, np.r_[8, 2, np.ones(count), np.full(count, 0.3)], draw


def contrasts(size=20, seed=5):
    """Correlated contrasts of log-odds, each from a few dozen trials: nearly normal."""
    rng = np.random.default_rng(seed)
    wins, losses = rng.integers(4, 30, (2, size))
    design = (np.eye(size) + 0.25 * rng.normal(size=(size, size))) * np.logspace(-1, 1, size)

    def logp(x):
        odds = design @ x
        return wins @ odds - (wins + losses) @ np.logaddexp(0, odds)

    def draw(rng, n):
        return special.logit(rng.beta(wins, losses, (n, size))) @ np.linalg.inv(design).T

    return logp, np.full(size, 0.1), draw


def decay_chain():
    """Eight positive rates, of which the data measures the running products."""
    counts = np.array([40, 25, 30, 12, 20, 8, 15, 6.0])

    def logp(x):
        if x.min() <= 0:
            return -np.inf
        means = np.cumprod(x)
        return counts @ np.log(means) - 10 * means.sum() - np.log(x).sum()

    def draw(rng, n):
        return np.exp(np.diff(np.log(rng.gamma(counts, 0.1, (n, 8))), prepend=0))

    return logp, np.ones(8), draw


def gumbels():
    """A random walk of 30 Gumbel steps."""

    def logp(x):
        steps = np.diff(x, prepend=0)
        return -(steps + np.exp(-steps.clip(min=-300))).sum()

    return logp, np.ones(30), lambda rng, n: rng.gumbel(size=(n, 30)).cumsum(axis=1)


def laplaces():
    """Twelve rotated Laplace variables, on scales a hundredfold apart."""
    mixing = rotation(12, 6) * np.logspace(-1, 1, 12)
    unmixing = np.linalg.inv(mixing)

    def draw(rng, n):
        return rng.laplace(size=(n, 12)) @ mixing

    return lambda x: -np.abs(x @ unmixing).sum(), np.ones(12), draw


def sigmoid():
    """A rotated S-shaped ridge, in four dimensions."""
    return bent(lambda z: 2 * np.tanh(2 * z), 4, 0.2, 7)


def ball():
    """Uniform inside an ellipsoid, in five dimensions."""
    axes = rotation(5, 8) * np.logspace(0, 1, 5)
    inverse = np.linalg.inv(axes)

    def draw(rng, n):
        z = rng.normal(size=(n, 7))
        return (z / np.linalg.norm(z, axis=1, keepdims=True))[:, :5] @ axes

    return lambda x: 0.0 if np.sum((x @ inverse) ** 2) < 1 else -np.inf, np.full(5, 0.1), draw


def dose_response():
    """The height, midpoint and noise of a Michaelis-Menten curve, from eight doses."""
    dose = np.array([0.5, 1, 2, 3, 4, 6, 8, 10])
    y = np.array([0.9, 1.1, 2.9, 3.2, 4.6, 4.9, 6.4, 6.5])

    def logp(x):
        logs = np.log(np.abs(x))
        curve = x[0] / (1 + np.multiply.outer(1 / dose, x[1]))
        misfit = ((curve.T - y) ** 2).sum(axis=-1) / x[2] ** 2
        prior = -(((logs[:2] - 2) ** 2) / 4.5 + logs[:2]).sum(axis=0)
        return np.where(x.min(axis=0) > 0, prior - 9 * logs[2] - 0.5 * misfit, -np.inf)

    return logp, np.array([5.0, 2.0, 1.0]), on_a_grid(logp, [3, 0.4, 0.1], [80, 120, 4], 170)


def volatility():
    """A Student-t level of variance, and five Laplace returns that it scales."""

    def logp(x):
        level = np.clip(x[0], -300, 300)
        return -4.5 * np.log1p(x[0] ** 2 / 4) - 5 * level - np.abs(x[1:]).sum() * np.exp(-level)

    def draw(rng, n):
        level = rng.standard_t(8, (n, 1)) / np.sqrt(2)
        return np.hstack([level, np.exp(level) * rng.laplace(size=(n, 5))])

    return logp, np.ones(6), draw


def _named(*builders):
    return {build.__name__: build for build in builders}


DEVELOPMENT = _named(
    log_gammas,
    students,
    hyperbola,
    spiral,
    groups,
    simplex,
    saturation,
    harmonics,
    contrasts,
    decay_chain,
)
HELD_OUT = _named(gumbels, laplaces, sigmoid, ball, dose_response, volatility)
