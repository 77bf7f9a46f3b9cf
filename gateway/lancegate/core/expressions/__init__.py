"""The text of filters and expressions: reading it, writing it and rewriting it."""
