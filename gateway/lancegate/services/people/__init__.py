"""Users, keys, policies and the audit log: the use cases of several steps."""
