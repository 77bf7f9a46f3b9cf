"""Changes to rows and columns: the calls to Lance and DataFusion."""
