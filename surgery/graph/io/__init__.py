"""Read and write model files, losing nothing."""
