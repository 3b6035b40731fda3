"""Adaptive proposals that only evaluate the density."""
