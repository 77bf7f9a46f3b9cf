"""Catalogs, namespaces and the life of tables, under a caller's rights."""
