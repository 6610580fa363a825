"""Give a model other input shapes."""
