"""Catalogs, namespaces and the life of tables: the console's pages."""
