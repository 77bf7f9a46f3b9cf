"""Blobs, found by key and read in ranges: the use cases of several steps."""
