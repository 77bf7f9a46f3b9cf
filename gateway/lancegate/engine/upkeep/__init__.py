"""Indexes, compaction, vacuum and repair: the calls to Lance and DataFusion."""
