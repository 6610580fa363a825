"""Run a model or a region in a worker process, and measure what comes out."""
