"""Rank 0's background work: it commits reports in their order, and validates checkpoints."""
