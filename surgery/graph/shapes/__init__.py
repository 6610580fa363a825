"""Prove each value's type, shape and small content."""
