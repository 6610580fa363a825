"""Half precision: which nodes can have it, which must not, and the conversion itself."""
