"""Arrow Flight: SQL for LanceDB's client and for Flight SQL drivers."""
