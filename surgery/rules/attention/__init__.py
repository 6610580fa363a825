"""Rules for attention and its position embedding."""
