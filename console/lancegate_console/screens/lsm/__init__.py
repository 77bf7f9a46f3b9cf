"""The LSM write path: fast upserts and checkpoints: the console's pages."""
