from pathlib import Path

from lancegate.site import language_models
from lancegate.site.settings import storage
from lancegate.site.settings.environment import env

DEFAULT_TOKENIZER: str = env.str("DEFAULT_TOKENIZER", "auto")
LANGUAGE_MODELS: Path = language_models.prepare(storage.HOME)

UPKEEP_PLANS: int = env.int("UPKEEP_PLANS", 4)
HEALTH_SECONDS: float = env.float("HEALTH_SECONDS", 30)
AUTOPILOT_PAUSE_SECONDS: float = env.float("AUTOPILOT_PAUSE_SECONDS", 300)
AUTOPILOT_JOBS: int = env.int("AUTOPILOT_JOBS", 2)
ERASURE_MAX_ROWS: int = env.int("ERASURE_MAX_ROWS", 100_000)
