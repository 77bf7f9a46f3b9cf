"""Indexes, compaction, vacuum and repair: the console's pages."""
