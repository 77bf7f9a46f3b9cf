"""SQL. Entrances call ``running``, which hands each statement to a process from ``pool``.

There ``worker`` parses it and carries it out through the door, with one function of ``statements`` for each kind.
"""
