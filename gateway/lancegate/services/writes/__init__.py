"""Changes to rows and columns: the use cases of several steps."""
