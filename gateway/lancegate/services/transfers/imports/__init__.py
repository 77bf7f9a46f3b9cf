"""Imports uploaded files into a table. One pass over them infers each column's type, and a second converts."""
