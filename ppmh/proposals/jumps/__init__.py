"""Jumps between the modes that a search has found."""
