"""Erasures that are under way, and the receipts of those that are done."""
