"""What a run draws and stores."""

import math
from dataclasses import dataclass
from typing import Any, Self

from ppmh.model import Model
from ppmh.sampling.options import number_between, recorded_names, seed_entropy, whole_number

DEFAULT_CHAINS = 4
DEFAULT_MAX_DRAWS = 100_000


@dataclass
class Settings:
    """The options of `sample` that decide what is drawn, checked."""

    draws: int
    tune: int | None
    thin: int
    chains: int
    initvals: Any
    entropy: list[int]
    var_names: list[str]
    keeps_warm_up: bool
    target_ess: float | None
    max_draws: int

    @classmethod
    def checked(
        cls, model: Model, draws: Any, tune: Any, thin: Any, chains: Any, initvals: Any,
        random_seed: Any, var_names: Any, discard_tuned_samples: Any, target_ess: Any,
        max_draws: Any,
    ) -> Self:  # fmt: skip
        draws = whole_number("draws", draws, 1)
        if target_ess is not None:
            target_ess = number_between("target_ess", target_ess, 0, math.inf)
        elif max_draws is not None:
            raise ValueError("`max_draws` limits a run with `target_ess`. Without it, set `draws`.")
        if max_draws is None:
            max_draws = max(draws, DEFAULT_MAX_DRAWS)
        max_draws = whole_number("max_draws", max_draws, 1)
        return cls(
            draws=min(draws, max_draws),
            tune=None if tune is None else whole_number("tune", tune, 0),
            thin=whole_number("thin", thin, 1),
            chains=DEFAULT_CHAINS if chains is None else whole_number("chains", chains, 1),
            initvals=initvals,
            entropy=seed_entropy(random_seed),
            var_names=recorded_names(model, var_names),
            keeps_warm_up=not discard_tuned_samples,
            target_ess=target_ess,
            max_draws=max_draws,
        )

    def identity(self) -> dict[str, Any]:
        """Return the options that a resumed run must share, by their public names."""
        return {
            "tune": self.tune,
            "thin": self.thin,
            "chains": self.chains,
            "discard_tuned_samples": not self.keeps_warm_up,
            "var_names": self.var_names,
            "random_seed": self.entropy,
        }

    @property
    def rows(self) -> int:
        """The rows per chain that the result needs, as far as is known beforehand."""
        return self.draws + (2 * (self.tune or 0) if self.keeps_warm_up else 0)
