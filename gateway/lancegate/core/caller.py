"""Who is asking, and how they came in."""

from dataclasses import dataclass
from datetime import datetime

SYSTEM_USER = "system"
VIEWING_IS_READ_ONLY = "Viewing as another user is read-only."


@dataclass(frozen=True, slots=True)
class Caller:
    """An authenticated user. It holds no rights: those are looked up at each decision."""

    user: str
    way_in: str
    address: str = ""
    key_id: str | None = None
    expires_at: datetime | None = None  # when the credential ends
    viewed_by: str = ""  # the admin behind a read-only "view as"


def system_caller(way_in: str) -> Caller:
    """The built-in user for unattended upkeep, who can only maintain."""
    return Caller(SYSTEM_USER, way_in)
