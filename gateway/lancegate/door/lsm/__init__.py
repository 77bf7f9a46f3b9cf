"""The LSM write path, with its fast upserts and checkpoints, under a caller's rights."""
