"""Moves for discrete unknowns that cannot move one at a time."""
