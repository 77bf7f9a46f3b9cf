"""Lance's MemWAL, which holds a table's *fresh* rows: those upserted since its last checkpoint.

Each shard appends to a write-ahead log. Sealing turns the log's tail into a *generation*, and compacting merges
generations into the base table, in a commit that also moves each shard's *watermark* past them.
"""
