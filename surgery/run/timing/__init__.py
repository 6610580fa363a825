"""Time models and their nodes, in any runtime."""
