"""Arrow columns and rows: their types, casts, streams, and forms in JSON."""
