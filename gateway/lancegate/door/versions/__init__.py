"""History, tags, branches, diffs and publishing, under a caller's rights."""
