"""Labels: a column's tags, and the columns that it was copied or computed from.

They are kept here and not in a table's files, so that no restore, overwrite or change of metadata can lift one. They go
by tables' ids, with no foreign key, and by dotted, case-folded names, which follow a column as a mask's name does.
"""
