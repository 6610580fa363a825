"""The only mutable state: a model and the decisions made about it."""
