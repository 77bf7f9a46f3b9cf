"""What the scheduler does at intervals. Each module here lists its ``duties``."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Duty:
    """It must be safe to run on several machines at once."""

    name: str
    every_seconds: float
    run: Callable[[], object]
