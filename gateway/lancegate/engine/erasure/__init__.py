"""Takes rows out of every file of a table and of its shallow clones."""
