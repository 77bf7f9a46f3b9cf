from lancegate.site.settings.environment import MIB, env

# What a request may read to compare rows. A larger diff is a job.
DIFF_MAX_ROWS: int = env.int("DIFF_MAX_ROWS", 200_000)
DIFF_MAX_BLOB_BYTES: int = env.int("DIFF_MAX_BLOB_BYTES", 256 * MIB)
