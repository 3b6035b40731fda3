"""Proposals: ways to suggest a chain's next point, each with its own Hastings term."""

from ppmh.proposals.adaptive_walk import AdaptiveWalk
from ppmh.proposals.base import Block, Candidate, Proposal
from ppmh.proposals.custom import Custom
from ppmh.proposals.gibbs import Gibbs
from ppmh.proposals.hamiltonian import Hamiltonian
from ppmh.proposals.integer_walk import IntegerWalk
from ppmh.proposals.random_walk import RandomWalk

__all__ = [
    "AdaptiveWalk",
    "Block",
    "Candidate",
    "Custom",
    "Gibbs",
    "Hamiltonian",
    "IntegerWalk",
    "Proposal",
    "RandomWalk",
]
