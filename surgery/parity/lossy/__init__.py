"""How far a lossy model is from its original, and which layers cause it."""
