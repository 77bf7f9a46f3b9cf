"""Changes to rows and columns, under a caller's rights."""
