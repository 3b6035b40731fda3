"""Coordinates for hierarchical variables in which neither weak nor strong data leaves a funnel.

The rest of the model sees such a variable through an *effect*. If the data's log-density in each
element e of the effect is about `pull e - precision e² / 2` and the prior is about normal, the
variable given all else is normal too, and its standardised value is the coordinate (the idea of
Kleppe's dynamically rescaled Hamiltonian Monte Carlo). Warm-up learns `precision` and `pull`.
Any values of them leave the posterior exact.
"""

from ppmh.target.recentring.base import Recentring, on_effect
from ppmh.target.recentring.detect import find_recentrings

__all__ = ["Recentring", "find_recentrings", "on_effect"]
