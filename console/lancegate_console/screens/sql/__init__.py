"""SQL: the console's pages."""
