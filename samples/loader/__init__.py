"""Training batches: their order, their frames and their numbers."""
