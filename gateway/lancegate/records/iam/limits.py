"""How much of the server one user may take at once. A user's and a group's own limits only ever lower the settings."""

from dataclasses import dataclass

from django.conf import settings

from lancegate.core.processes import changes
from lancegate.records.iam.models import User


@dataclass(frozen=True)
class Limits:
    requests: int
    scans: int
    sql_processes: int
    sql_seconds: float
    sql_memory_bytes: int


def of_server() -> Limits:
    return Limits(
        requests=(settings.WEB_THREADS + 1) // 2,
        scans=settings.MAX_SCANS_PER_USER,
        sql_processes=(settings.SQL_PROCESSES + 1) // 2,
        sql_seconds=settings.SQL_SECONDS,
        sql_memory_bytes=settings.SQL_MEMORY_BYTES,
    )


@changes.cached_until_change
def of_user(name: str) -> Limits:
    stored = [each for row in User.objects.filter(name=name).values_list("limits", "groups__limits") for each in row]
    return Limits(
        **{
            key: min([most, *(own[key] for own in stored if own and key in own)])
            for key, most in vars(of_server()).items()
        }
    )


def source(limits: Limits, name: str, setting: str) -> str:
    """What an error should name as the limit's source: the server's setting, or a limit that an admin has set."""
    return (
        setting if getattr(limits, name) == getattr(of_server(), name) else f"the limit {name}, which an admin has set"
    )
