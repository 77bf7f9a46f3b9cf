"""Names: which catalogs, namespaces and tables exist, and where each table lies."""
