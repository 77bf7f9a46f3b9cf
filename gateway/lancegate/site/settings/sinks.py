from lancegate.site.settings.environment import MIB, env

SINK_BUFFER_BYTES: int = env.int("SINK_BUFFER_BYTES", 32 * MIB)
SINK_METADATA_SECONDS: float = env.float("SINK_METADATA_SECONDS", 5)
