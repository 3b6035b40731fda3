"""Moves for discrete unknowns whose terms have a structure: chains, fields and switches."""
