"""Moves for unknowns that feed separate black boxes, or separate rows of one."""
