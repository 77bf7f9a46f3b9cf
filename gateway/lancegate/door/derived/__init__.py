"""Models, computed columns and views, under a caller's rights."""
