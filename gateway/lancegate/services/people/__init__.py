"""Manages users, keys and policies, signs people in, and reads the audit log."""
