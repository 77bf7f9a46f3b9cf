"""SQL: the operations, under a caller's rights."""
