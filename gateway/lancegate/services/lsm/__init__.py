"""The LSM write path: fast upserts and checkpoints: the use cases of several steps."""
