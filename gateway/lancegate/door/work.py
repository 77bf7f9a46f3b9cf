"""What long upkeep needs of the job that runs it."""

from typing import Any, Protocol

from django.conf import settings

from lancegate.core.errors import ConcurrentModification


class Work(Protocol):
    notes: Any

    def progress(self, stage: str, fraction: float) -> None: ...

    def log(self, text: str) -> None: ...

    def remember(self, **notes: Any) -> None: ...

    def point_of_no_return(self) -> None: ...


def gave_up(what: str) -> ConcurrentModification:
    return ConcurrentModification(
        f"The {what} lost to other writers {settings.UPKEEP_PLANS} times, the limit set by UPKEEP_PLANS. "
        "Their changes stand. Run it again when the table is quieter."
    )
