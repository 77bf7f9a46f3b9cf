"""Checks the log against its seals, and the seals against a checkpoint that was kept elsewhere."""

import hashlib
import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Max, Min
from django.utils import timezone

from lancegate.core.paging import all_rows
from lancegate.core.processes import visits
from lancegate.records.audit import digests, sealing
from lancegate.records.audit.models import AuditEvent, Frontier, Seal


@dataclass(frozen=True)
class Checkpoint:
    seal: int
    hash: str
    complete_until: datetime | None
    expired_until: datetime | None
    retention_days: int


@dataclass
class Verdict:
    intact: bool = True
    problem: str | None = None  # the first problem that was found
    seal: int | None = None  # the seal in which it was found
    record: int | None = None
    checked: int = 0
    erased: int = 0  # how many checked records had a blob's key erased
    expired: int = 0
    unsealed: int = 0


class _Broken(Exception):
    def __init__(self, problem: str, record: int | None = None) -> None:
        self.problem, self.record = problem, record


def verify(checkpoint: Checkpoint | None) -> Verdict:
    """Verify the log up to the newest seal, even if that is later than the checkpoint."""
    verdict, last = Verdict(), Seal(0, 0, 0, hash=digests.FIRST_HASH)
    try:
        newest = Seal.objects.aggregate(last=Max("number", default=0))["last"]
        for seal in all_rows(Seal.objects.filter(number__lte=newest).order_by("number"), 100):
            visits.check_wanted()
            verdict.seal = last.number + 1
            _check_link(last, seal)
            _check_records(last, seal, checkpoint, verdict)
            if checkpoint and checkpoint.seal == seal.number:
                _check_checkpoint(seal, checkpoint)
            last = seal
        if checkpoint and checkpoint.seal > last.number:
            verdict.seal = last.number + 1
            raise _Broken(f"The log has {last.number} seals, but the checkpoint is of seal {checkpoint.seal}.")
    except _Broken as broken:
        verdict.intact, verdict.problem, verdict.record = False, broken.problem, broken.record
    except (ValueError, TypeError, AttributeError):
        verdict.intact, verdict.problem = False, f"Seal {last.number + 1} or one of its records cannot be read."
    else:
        verdict.seal, verdict.unsealed = None, AuditEvent.objects.filter(id__gt=last.last_id).count()
    return verdict


def _check_link(last: Seal, seal: Seal) -> None:
    if seal.number != last.number + 1:
        raise _Broken(f"Seal {last.number + 1} was removed.")
    expected = digests.link(last.hash, seal)
    if seal.hash != expected or (seal.entries and hashlib.sha256(seal.entries).hexdigest() != seal.entries_hash):
        raise _Broken(f"Seal {seal.number} was changed.")


def _check_records(last: Seal, seal: Seal, checkpoint: Checkpoint | None, verdict: Verdict) -> None:
    # The first seal also covers any id below those that the database assigns.
    records = list(sealing.records_between(last.last_id if last.number else -(2**63), seal.last_id))
    kept_from = _kept_from(checkpoint)
    if not seal.entries and seal.newest >= kept_from:
        raise _Broken(f"The records of seal {seal.number} were removed, though they have not expired.")
    found = {record["id"]: record for record in records}
    sealed = {entry.id: entry for entry in digests.unpacked(bytes(seal.entries or b""))}
    for number in sorted(found.keys() | sealed.keys()):
        if number not in sealed:
            raise _Broken(f"Record {number} was added after its place in the log was sealed.", number)
        if number not in found:
            if sealed[number].time >= kept_from:
                raise _Broken(f"Record {number} was removed.", number)
        elif digests.entry_of(found[number]) != sealed[number]:
            raise _Broken(f"Record {number} was changed.", number)
    _check_expired_in_order([entry for entry in sealed.values() if entry.id not in found], seal)
    verdict.checked += len(found)
    verdict.erased += sum(map(digests.is_erased, records))
    verdict.expired += seal.records - last.records - len(found)


def _check_expired_in_order(absent: list[digests.Entry], seal: Seal) -> None:
    """Check that no older record outlived the absent ones, so that a shorter retention cannot hide chosen deletions."""
    if seal.entries and not absent:
        return
    oldest = AuditEvent.objects.aggregate(oldest=Min("time"))["oldest"]
    newest = max(absent, key=lambda entry: entry.time, default=None)
    if oldest and digests.microseconds(oldest) < (newest.time if newest else seal.newest):
        what = f"Record {newest.id} was" if newest else f"The records of seal {seal.number} were"
        raise _Broken(f"{what} removed, though older ones are still there.", newest and newest.id)


def _kept_from(checkpoint: Checkpoint | None) -> float:
    """The time from which records must still exist. Given a checkpoint, the database's own expiry time is ignored."""
    source = checkpoint or Frontier.objects.first()
    days = filter(None, (settings.AUDIT_RETENTION_DAYS, checkpoint.retention_days if checkpoint else 0))
    times = [*(timezone.now() - timedelta(days=each) for each in days), source.expired_until if source else None]
    return max(map(digests.microseconds, filter(None, times)), default=-math.inf)


def _check_checkpoint(seal: Seal, checkpoint: Checkpoint) -> None:
    if seal.hash != checkpoint.hash:
        raise _Broken(
            f"Seal {seal.number} is not the checkpoint's. The log up to there was changed and sealed anew, "
            "or the checkpoint is of another log. An earlier checkpoint can tell where."
        )
    if checkpoint.complete_until:
        later = AuditEvent.objects.filter(id__gt=seal.last_id, time__lt=checkpoint.complete_until)
        if backdated := later.order_by("id").values_list("id", flat=True).first():
            raise _Broken(f"Record {backdated} was added after the checkpoint, with a time before it.", backdated)
