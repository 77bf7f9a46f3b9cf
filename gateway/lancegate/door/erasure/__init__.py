"""Removes rows from every version of a table, and from all that the server has made from it."""
