"""The writer: the one process that appends to MemWALs. Only the server's other processes can call it."""
