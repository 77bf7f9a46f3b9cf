"""Catalogs, namespaces and the life of tables: the calls to Lance and DataFusion."""
