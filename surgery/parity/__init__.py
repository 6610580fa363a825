"""Evidence that an edited model computes what the original does."""
