"""What the cases for exact starts share: their form, and exact draws that do not use ppmh."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import ppmh as pm
from ppmh.proposals import Hamiltonian

CASES = {}


@dataclass
class Case:
    exact: Callable  # (rng, n) -> n draws of each unknown, by name
    step: Any = None
    chains: int = 20_000
    tune: int | None = None
    adapted: Callable = lambda plan, settings: True
    modes: Any = None  # between which the chains also jump


def case(build):
    CASES[build.__name__] = build
    return build


def by_rejection(prior, likelihood):
    """Exact posterior draws, for a likelihood that is at most 1."""

    def exact(rng, n):
        batches, count = [], 0
        while count < n:
            draws = prior(rng, 100_000)
            kept = rng.random(100_000) < likelihood(**draws)
            batches.append({name: values[kept] for name, values in draws.items()})
            count += kept.sum()
        return {name: np.concatenate([each[name] for each in batches])[:n] for name in draws}

    return exact


def bell(residuals):
    return np.exp(-0.5 * np.sum(residuals**2, axis=-1))


def hamiltonian_of(plan):
    return next(each for each in plan.kernel.proposals if isinstance(each, Hamiltonian))


def is_recentred(plan, settings):
    return any(settings[each.precision].max() > 0 for each in plan.target.recentrings.values())


def skewed_pair(proposal=None, **options):
    """A bounded, skewed variable and another that follows it."""
    a = pm.Gamma("a", 3, 1)
    b = pm.Gumbel("b", 2 * a, 1.5)

    def exact(rng, n):
        a = rng.gamma(3, size=n)
        return {"a": a, "b": rng.gumbel(2 * a, 1.5)}

    return Case(exact, pm.MetropolisHastings([a, b], proposal), **options)


def gamma(proposal, **options):
    step = pm.MetropolisHastings([pm.Gamma("x", 3, 1)], proposal)
    return Case(lambda rng, n: {"x": rng.gamma(3, size=n)}, step, **{"tune": 0} | options)
