"""Makes checkpoints of the audit log, and verifies it, for those who may read it."""

from datetime import datetime, timedelta

from lancegate.core import signing
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.door.access import decisions
from lancegate.records.audit import sealing, verifying


def make_checkpoint(caller: Caller) -> dict[str, object]:
    decisions.require_to_look(caller, Action.READ_AUDIT, "make a checkpoint")
    return sealing.seal_now()


def verify(caller: Caller, checkpoint: object) -> verifying.Verdict:
    """Verify the log. Without a checkpoint, tampering is only detected if it left the seals unchanged."""
    decisions.require_to_look(caller, Action.READ_AUDIT, "verify the log")
    return verifying.verify(None if checkpoint is None else _read(checkpoint))


def _read(document: object) -> verifying.Checkpoint:
    """Parse a checkpoint. It is trusted because the caller kept it safe, so it may be signed by a former server key."""
    if not isinstance(document, dict) or not signing.is_unaltered(document):
        raise InvalidInput(
            "This is not a checkpoint as the server gave it: its signature does not fit.", field="checkpoint"
        )
    try:
        complete, expired = (
            each and datetime.fromisoformat(each) for each in (document["complete_until"], document["expired_until"])
        )
        days = timedelta(days=min(max(document["retention_days"], 0), 100_000)).days
        return verifying.Checkpoint(max(int(document["seal"]), 1), str(document["hash"]), complete, expired, days)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InvalidInput("This document is signed, but is not a checkpoint of the log.", field="checkpoint") from None
