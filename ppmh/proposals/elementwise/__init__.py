"""Proposals that decide on each element of a variable separately."""
