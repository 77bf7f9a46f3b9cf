"""Blobs, found by key and read in ranges: the operations, under a caller's rights."""
