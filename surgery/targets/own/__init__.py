"""A target that the user describes: its description, the TOML file for it, and what follows for a model."""
