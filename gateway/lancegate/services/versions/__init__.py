"""History, tags, branches, diffs and publishing: the use cases of several steps."""
