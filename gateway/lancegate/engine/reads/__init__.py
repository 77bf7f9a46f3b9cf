"""Scans and searches: the calls to Lance and DataFusion."""
