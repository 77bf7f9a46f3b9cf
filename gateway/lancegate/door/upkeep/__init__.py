"""Indexes, compaction, vacuum and repair: the operations, under a caller's rights."""
