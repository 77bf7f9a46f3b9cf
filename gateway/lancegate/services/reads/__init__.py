"""Scans and searches: the use cases of several steps."""
