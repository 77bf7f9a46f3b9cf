"""SQL, under a caller's rights."""
