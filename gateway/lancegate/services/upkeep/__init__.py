"""Table health, and the autopilot that acts on it."""
