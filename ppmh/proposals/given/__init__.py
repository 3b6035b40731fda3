"""Proposals that the user spells out, which are used exactly as given."""
