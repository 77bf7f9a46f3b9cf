"""Users, keys, policies and the audit log: the operations, under a caller's rights."""
