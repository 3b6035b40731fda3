"""Passes from a model to the density on the coordinates that chains move."""
