"""The numbers inside a model: a run's tensors, and the weights. Nothing here is computed until the page asks."""
