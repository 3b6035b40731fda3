"""One transition as a graph: the accept rule, steps, the sweep and tempering."""
