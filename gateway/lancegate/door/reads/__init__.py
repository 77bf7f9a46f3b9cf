"""Scans and searches: the operations, under a caller's rights."""
