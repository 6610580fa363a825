"""Edits that build onto a model: new nodes and inputs, processing before and after it, and a second model."""
