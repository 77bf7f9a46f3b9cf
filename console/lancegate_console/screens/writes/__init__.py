"""Changes to rows and columns: the console's pages."""
