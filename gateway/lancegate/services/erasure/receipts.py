"""The signed receipts of erasures, which outlive their jobs and their tables."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from lancegate.core import signing
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import NotFound
from lancegate.core.names import TableRef
from lancegate.core.paging import Page, take_page
from lancegate.door.access import decisions
from lancegate.door.automation import job_targets
from lancegate.records.erasure.models import Erasure
from lancegate.records.jobs import owners
from lancegate.services.automation import jobs

PURPOSE = "erasure receipt"

Receipt = dict[str, Any]


def _is_for(caller: Caller, erasure: Erasure) -> bool:
    """Whether the caller may see the receipt. It counts rows, so it is for unrestricted maintainers and auditors."""
    name = owners.name_now(erasure.table_id)
    return decisions.may(caller, Action.READ_AUDIT) or jobs.oversees(caller, TableRef.parse(name) if name else None)


def list_receipts(caller: Caller, table: TableRef | None = None, *, after: str = "", limit: int = 100) -> Page[Receipt]:
    """Newest first."""
    decisions.note_read(caller, Action.SELECT, table, "list erasures")
    rows = Erasure.objects.filter(finished_at__isnull=False).order_by("-number")
    rows = rows.filter(table_id=job_targets.find(table) or UUID(int=0)) if table else rows
    rows = rows.filter(number__lt=int(after[:18])) if after.isdecimal() else rows
    page = take_page((each for each in rows.iterator() if _is_for(caller, each)), limit, lambda each: each.number)
    return Page([each.receipt or {} for each in page.items], page.next_after)


def get_receipt(caller: Caller, erasure_id: UUID) -> Receipt:
    decisions.note_read(caller, Action.SELECT, None, f"erasure {erasure_id}")
    erasure = Erasure.objects.filter(id=erasure_id, finished_at__isnull=False).first()
    if erasure is None or not _is_for(caller, erasure):
        raise NotFound(f"There is no receipt of an erasure {erasure_id}.")
    return dict(erasure.receipt or {})


def is_genuine(caller: Caller, receipt: Mapping[str, Any]) -> bool:
    """Whether this server signed exactly this. A job's result is its receipt, with ``dry_run`` added."""
    decisions.note_read(caller, Action.SELECT, None, "verify a receipt")
    unwrapped = {name: value for name, value in receipt.items() if (name, value) != ("dry_run", False)}
    return signing.is_genuine(PURPOSE, unwrapped)
