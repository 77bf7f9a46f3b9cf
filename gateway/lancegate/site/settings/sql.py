from lancegate.site.settings.environment import GIB, env

SQL_SECONDS: float = env.float("SQL_SECONDS", 60)
SQL_JOB_SECONDS: float = env.float("SQL_JOB_SECONDS", 3600)
SQL_MEMORY_BYTES: int = env.int("SQL_MEMORY_BYTES", 2 * GIB)
SQL_RESULT_BYTES: int = env.int("SQL_RESULT_BYTES", 64 * GIB)
SQL_JSON_ROWS: int = env.int("SQL_JSON_ROWS", 100_000)
SQL_PROCESSES: int = env.int("SQL_PROCESSES", 4)
MCP_ROWS: int = env.int("MCP_ROWS", 100)
MCP_CHARACTERS: int = env.int("MCP_CHARACTERS", 40_000)
SQL_SPARE_PROCESS: bool = env.bool("SQL_SPARE_PROCESS", True)
