"""Proposals: ways to suggest a chain's next point, each with its own Hastings term."""

from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.elementwise.gibbs import Gibbs
from ppmh.proposals.elementwise.integer_walk import IntegerWalk
from ppmh.proposals.given.custom import Custom
from ppmh.proposals.given.random_walk import RandomWalk
from ppmh.proposals.gradient.hamiltonian import Hamiltonian, Langevin
from ppmh.proposals.gradient_free.adaptive_walk import AdaptiveWalk
from ppmh.proposals.gradient_free.differential_evolution import DifferentialEvolution
from ppmh.proposals.gradient_free.fitted import CrankNicolson, Fitted, FittedIndependence
from ppmh.proposals.mixture import Mixture

__all__ = [
    "AdaptiveWalk",
    "Block",
    "Candidate",
    "CrankNicolson",
    "Custom",
    "DifferentialEvolution",
    "Fitted",
    "FittedIndependence",
    "Gibbs",
    "Hamiltonian",
    "IntegerWalk",
    "Langevin",
    "Mixture",
    "Proposal",
    "RandomWalk",
]
