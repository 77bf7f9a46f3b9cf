"""Who is asking, and how they came in."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime

from lancegate.core.guards import NOTHING, Expected

SYSTEM_USER = "system"
VIEWING_IS_READ_ONLY = "Viewing as another user is read-only."


@dataclass
class RequestId:
    """Identifies a request that may be retried. Each try makes its writes in the same order, as numbered steps."""

    digest: str
    _writes: int = 0

    @property
    def step(self) -> str:
        """The name of the next commit."""
        return self.step_named("commit") if self._writes else self.digest

    def step_named(self, kind: str) -> str:
        return hashlib.sha256(f"{self.digest} {kind} {self._writes}".encode()).hexdigest()

    def advance(self) -> None:
        self._writes += 1


@dataclass(frozen=True, slots=True)
class Caller:
    """An authenticated user. It holds no rights: those are looked up at each decision."""

    user: str
    way_in: str
    address: str = ""
    key_id: str | None = None
    expires_at: datetime | None = None  # when the credential ends
    viewed_by: str = ""  # the admin behind a read-only "view as"
    request: RequestId | None = field(default=None, compare=False)
    expects: Expected = field(default=NOTHING, compare=False)


def system_caller(way_in: str) -> Caller:
    """The built-in user for unattended upkeep, who can only maintain."""
    return Caller(SYSTEM_USER, way_in)
