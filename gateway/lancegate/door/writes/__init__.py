"""Changes to rows and columns: the operations, under a caller's rights."""
