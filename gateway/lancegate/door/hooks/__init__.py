"""What features add to every turn (see ``door.commits``). A module here lists its hooks in one or both of:

``before_change``: called with the table and the kind of change while the turn is held. It may raise to refuse.
``after_commit``: called with the table as it now is and the kind of change. It cannot fail the write.
"""
