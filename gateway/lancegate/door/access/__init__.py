"""The kernel: it decides, audits, binds a caller's rules to a table, and commits.

``tables.open_table`` gives a handle, whose snapshot only this package can touch. A feature reaches the data behind it
in one of three ways:

- Governed rows (``governed``, ``governed_blobs``, ``governed_diffs``): after the row filter and the masks.
- The whole table (``whole_table``): for a caller whom no rule binds, or for upkeep. ``metadata`` answers, for any
  handle, the questions whose answers hold no cell's value.
- A change (``commits``, ``editing``): under the write lock, once the action is checked. ``incoming`` checks new rows.

``snapshots`` and ``unaudited`` go round a step, so pyproject.toml lists the modules that may import them.
"""
