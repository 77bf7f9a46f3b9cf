"""The kernel: it decides, audits, binds a caller's rules to a table, and commits."""
