"""Retrievers, and what SQL keeps of its sessions."""
