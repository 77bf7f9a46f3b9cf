"""The LSM write path: fast upserts and checkpoints: the operations, under a caller's rights."""
