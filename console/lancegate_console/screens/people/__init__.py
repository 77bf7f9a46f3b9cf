"""Users, keys, policies and the audit log: the console's pages."""
