"""Looks for the posterior's modes before warm-up, and fits a distribution to each."""
