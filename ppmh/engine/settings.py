"""What a run draws and stores."""

import math
from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np

from ppmh._validation import listed_names, number_between, seed_entropy, whole_number
from ppmh.engine.memory_limit import is_too_large
from ppmh.model import Model

DEFAULT_CHAINS = 4
DEFAULT_MAX_DRAWS = 100_000
_LONG_WARM_UP = 5000  # the iterations to leave room for, where the proposals choose how many


def recorded_names(model: Model, var_names: Any) -> list[str]:
    """Return the variables that the result stores, in the model's order."""
    names = [str(node.name) for node in (*model.free_RVs, *model.deterministics)]
    if var_names is None:
        return names
    wanted = set(listed_names(var_names))
    if not wanted or not wanted <= set(names):
        raise ValueError(
            f"`var_names` has {sorted(wanted - set(names)) or 'no names'}. Choose among the "
            f"unknowns and deterministics: {names!r:.400}."
        )
    return [name for name in names if name in wanted]


@dataclass
class Settings:
    """The options of `sample` that decide what is drawn, checked."""

    model: InitVar[Model]
    draws: int
    tune: int | None
    thin: int
    chains: Any
    initvals: Any
    random_seed: InitVar[Any]
    var_names: Any
    keeps_warm_up: bool
    target_ess: float | None
    max_draws: Any
    mode_search: Any = None

    def __post_init__(self, model: Model, random_seed: Any) -> None:
        draws, limit = whole_number("draws", self.draws, 1), self.max_draws
        if self.target_ess is not None:
            self.target_ess = number_between("target_ess", self.target_ess, 0, math.inf)
        elif limit is not None:
            raise ValueError("`max_draws` limits a run with `target_ess`. Without it, set `draws`.")
        limit = max(draws, DEFAULT_MAX_DRAWS) if limit is None else limit
        self.max_draws = whole_number("max_draws", limit, 1)
        self.draws, self.thin = min(draws, self.max_draws), whole_number("thin", self.thin, 1)
        self.tune = None if self.tune is None else whole_number("tune", self.tune, 0)
        chains = DEFAULT_CHAINS if self.chains is None else self.chains
        self.chains = whole_number("chains", chains, 1)
        if isinstance(self.mode_search, bool | np.bool_) or self.mode_search == 0:
            self.mode_search = float(self.mode_search)
        elif self.mode_search is not None:
            self.mode_search = number_between("mode_search", self.mode_search, 0, math.inf)
        self.entropy = seed_entropy(random_seed)
        self.var_names = recorded_names(model, self.var_names)
        self._asked = list(self.var_names)
        self._automatic: dict[str, int] = {}  # their sizes
        self.deferred: list[str] = []  # not recorded, but computed at the end if they are small

    def defer_automatic(self, model: Model) -> None:
        """Record a deterministic that ppmh added only while it stays small."""
        self._automatic = {x: model[x].size for x in self.var_names if x in model.automatic}
        warm_up = _LONG_WARM_UP if self.tune is None else self.tune
        for name in self.too_large(self.draws + self.keeps_warm_up * warm_up):
            self.defer(name)

    def too_large(self, rows: int) -> list[str]:
        """Return the recorded, automatic deterministics that so many draws make too large."""
        recorded = (name for name in self.var_names if name in self._automatic)
        return [x for x in recorded if is_too_large(self.chains * rows * self._automatic[x])]

    def defer(self, name: str) -> None:
        self.var_names.remove(name)
        self.deferred.append(name)

    def identity(self) -> dict[str, Any]:
        """Return the options that a resumed run must share, by their public names."""
        return {
            "tune": self.tune,
            "thin": self.thin,
            "chains": self.chains,
            "discard_tuned_samples": not self.keeps_warm_up,
            "var_names": self._asked,
            "mode_search": self.mode_search,
            "random_seed": self.entropy,
        }

    @property
    def rows(self) -> int:
        """The rows per chain that the result needs, as far as is known beforehand."""
        return self.draws + (2 * (self.tune or 0) if self.keeps_warm_up else 0)
