"""Recipes: a review as data, which replays on the same model and on its next export."""
