"""What the scheduler does at intervals. Each module here lists its ``tasks``."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class PeriodicTask:
    """It must be safe to run on several machines at once."""

    name: str
    every_seconds: float
    run: Callable[[], object]
    on_stop: Callable[[], object] | None = None  # called when the scheduler is asked to end
