"""Views: their queries, and what each one reads."""
