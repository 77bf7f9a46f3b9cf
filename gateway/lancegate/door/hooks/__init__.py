"""What features add to every change (see ``door.access.commits``). A module here lists its hooks in any of:

``around_change``: a context manager, entered before the next hooks and left after the change, under the write lock.
``before_change``: called with the table and the kind of change under the write lock. It may raise to refuse.
``after_commit``: called with the table as it now is and the kind of change. It cannot fail the write.
``take_merge``: may carry out a merge itself, instead of the ordinary commit (see ``door.writes.merges``).
"""
