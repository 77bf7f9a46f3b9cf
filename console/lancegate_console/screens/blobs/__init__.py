"""Blobs, found by key and read in ranges: the console's pages."""
