"""Rules that fuse a layer, or fold something into its weights."""
