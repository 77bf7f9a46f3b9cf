"""Restores, tags, branches, diffs and publishing."""
