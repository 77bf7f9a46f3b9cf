"""Imports uploaded files into a table. One pass over them settles each column's type, and a second converts."""
