"""Checkpoints of the LSM write path, as jobs."""
