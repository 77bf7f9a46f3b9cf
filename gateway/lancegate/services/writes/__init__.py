"""Changes to rows and columns that are given as JSON, and the replay of repeated requests."""
