"""Blobs, found by key and read in ranges, under a caller's rights."""
