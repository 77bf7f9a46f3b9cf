"""Lancegate: a governed server for Lance tables."""
