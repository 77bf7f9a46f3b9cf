"""Catalogs, namespaces and the life of tables: the operations, under a caller's rights."""
