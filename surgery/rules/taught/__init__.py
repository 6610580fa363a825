"""Rules that are made from an example: a block that the user has selected."""
