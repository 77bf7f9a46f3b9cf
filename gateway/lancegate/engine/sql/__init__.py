"""SQL: the calls to Lance and DataFusion."""
