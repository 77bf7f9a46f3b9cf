"""Blobs, found by key and read in ranges: the calls to Lance and DataFusion."""
