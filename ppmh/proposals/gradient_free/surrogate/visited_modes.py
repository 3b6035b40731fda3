"""Places where chains have been, kept so that a fit to later draws cannot lose a mode."""

import math
from dataclasses import dataclass

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.gradient_free.history import MANY, History
from ppmh.proposals.gradient_free.surrogate.student_mixture import Student, factor_of

_WEIGHT = 0.05
_MOST_LEADERS = 16


@dataclass
class Landmark:
    """One chain's draws in one window, with its last log-density and its walk's step."""

    draws: Array
    log_density: float
    step: Array

    def component(self, centre: Array, scale: Array) -> Student:
        draws = (self.draws - centre) / scale
        spread = (draws - draws.mean(axis=0)) / math.sqrt(len(draws))
        blur = 0.3 * math.sqrt(len(centre)) * self.step.T / scale
        factor = factor_of(np.vstack([spread, blur]))
        return Student(draws.mean(axis=0), factor, 6, _WEIGHT, straightened=False)


def latest_landmarks(history: History, walk: Array) -> list[Landmark]:
    if history.size > MANY:
        return []
    latest, leaders = history.latest, history.leaders
    length = latest["position"].shape[1]
    rows = np.arange(length - 1, length // 2 - 1, -1 - length // (200 + 20 * history.size))[::-1]
    return [
        Landmark(
            latest["position"][chain, rows],
            latest["log_density"][chain, -1],
            walk * np.exp(latest["log_scale"][chain, -1]),
        )
        for chain in np.flatnonzero(~leaders | (np.cumsum(leaders) <= _MOST_LEADERS))
    ]
