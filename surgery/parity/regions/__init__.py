"""Run the old and the new form of a region on the same tensors."""
