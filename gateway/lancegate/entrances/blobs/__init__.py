"""The ranged-HTTP blob route. It has no rules of its own: it calls the door and keeps the answer while it holds."""
