"""Quantisation: `layers` finds the weights, `search` measures and chooses, `write` changes the model."""
