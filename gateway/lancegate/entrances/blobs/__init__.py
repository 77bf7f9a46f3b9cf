"""The ranged-HTTP blob route. It has no rules of its own: it asks the door, and caches the answer while it is valid."""
