"""Scans and searches, under a caller's rights."""
