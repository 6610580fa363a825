"""Read facts off a model: costs, shape ranges and a target's obstacles."""
