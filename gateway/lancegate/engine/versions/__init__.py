"""History, tags, branches, diffs and publishing: the calls to Lance and DataFusion."""
