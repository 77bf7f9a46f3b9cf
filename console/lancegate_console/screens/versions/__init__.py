"""History, tags, branches, diffs and publishing: the console's pages."""
