"""Moves for continuous unknowns in which the density has steps, such as change times."""
