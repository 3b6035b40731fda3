"""Proposals: ways to suggest a chain's next point, each with its own Hastings term."""

from ppmh.proposals.adaptive_walk import AdaptiveWalk
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.crank_nicolson import CrankNicolson
from ppmh.proposals.custom import Custom
from ppmh.proposals.differential_evolution import DifferentialEvolution
from ppmh.proposals.fitted import Fitted
from ppmh.proposals.fitted_independence import FittedIndependence
from ppmh.proposals.gibbs import Gibbs
from ppmh.proposals.hamiltonian import Hamiltonian
from ppmh.proposals.integer_walk import IntegerWalk
from ppmh.proposals.langevin import Langevin
from ppmh.proposals.mixture import Mixture
from ppmh.proposals.random_walk import RandomWalk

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
