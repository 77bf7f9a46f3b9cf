"""The public address at which other systems fire triggers."""
