"""Users, keys, policies and the audit log, under a caller's rights."""
