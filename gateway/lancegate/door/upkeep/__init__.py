"""Indexes, compaction, vacuum and repair, under a caller's rights."""
