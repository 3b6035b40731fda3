"""What a run draws and stores."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from ppmh._validation import listed_names, number_between, seed_entropy, whole_number
from ppmh.engine.memory_limit import is_too_large
from ppmh.graph import calls_in
from ppmh.model import Model

DEFAULT_CHAINS = 4
DEFAULT_MAX_DRAWS = 100_000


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
    deferred: list[str] = field(default_factory=list)  # see `defer_automatic`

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

    def defer_automatic(self, model: Model, can_resume: bool) -> None:
        """Record a deterministic that ppmh added only if it is sure to stay small.

        The others wait for the end of the run, when its length is known.
        """
        rows = self.max_draws if self.target_ess else self.draws
        rows += (self.tune or 0) if self.keeps_warm_up else 0
        may_grow = can_resume or (self.keeps_warm_up and self.tune is None)
        for name in [name for name in self.var_names if name in model.automatic]:
            # To compute it afterwards would call its black boxes again.
            most = self.draws if calls_in([model[name]]) else math.inf if may_grow else rows
            if is_too_large(self.chains * most * model[name].size):
                self.var_names.remove(name)
                self.deferred.append(name)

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
