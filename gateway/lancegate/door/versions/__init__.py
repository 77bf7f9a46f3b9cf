"""History, tags, branches, diffs and publishing: the operations, under a caller's rights."""
