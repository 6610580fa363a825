"""The feeds that a model is run on: generated or given."""
