"""Python functions as nodes of a graph, and the places where they run."""
