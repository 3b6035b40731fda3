"""Proposals that follow the gradient."""
