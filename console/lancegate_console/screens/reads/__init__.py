"""Scans and searches: the console's pages."""
