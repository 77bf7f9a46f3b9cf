"""The ``erase`` job. Its filter is stored encrypted, and only until the rows are gone."""

import functools
from typing import Any
from uuid import UUID, uuid4

from django.db import transaction
from django.utils import timezone
from rest_framework import serializers

from lancegate.core import signing
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, LancegateError
from lancegate.core.names import TableRef
from lancegate.door.erasure import erasing, filters, reach, records
from lancegate.door.erasure.erasing import KIND
from lancegate.records.catalog.secrets import SecretsLost, seal, unseal
from lancegate.records.erasure.models import Erasure
from lancegate.records.jobs import owners
from lancegate.records.jobs.models import ACTIVE, Job
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options, Target
from lancegate.services.automation.kinds import JobKind, read_options
from lancegate.services.erasure import receipts

SEALED = "sealed_filter"


class EraseOptions(serializers.Serializer[Any]):
    filter = serializers.CharField(required=False)
    dry_run = serializers.BooleanField(default=False)
    max_rows = serializers.IntegerField(min_value=0, required=False)
    # The encrypted filter, which a retry passes in place of ``filter``.
    sealed_filter = serializers.CharField(required=False)


def filter_of(options: Options, table_id: UUID | None) -> str | None:
    """The decrypted filter. None once it has been removed, or if it was encrypted for another table."""
    try:
        return unseal(options.get(SEALED, "")).get(str(table_id))
    except (SecretsLost, ValueError):
        return None


def _check(request: JobRequest) -> Options:
    options, table = read_options(EraseOptions, request.options), request.table
    if not (text := options.pop("filter", None) or filter_of(options, table.id)):
        raise InvalidInput("filter: Say which rows to erase.", field="filter")
    if _unfinished(table.id, text) is None:
        try:
            filters.wanted(table, text)
        except InvalidInput as error:
            error.field = "filter"
            raise
    for number, group in enumerate(reach.groups(table)):
        reach.authorize(request.caller, group if number else group[1:])
    return options | {SEALED: seal({str(table.id): text})}


def _unfinished(table_id: UUID, text: str) -> Erasure | None:
    found = Erasure.objects.filter(table_id=table_id, finished_at=None)
    return next((each for each in found if filter_of({SEALED: each.sealed}, table_id) == text), None)


def _run(job: JobRun) -> Options:
    if done := Erasure.objects.filter(job_id=job.id, finished_at__isnull=False).first():
        return _result(done)
    table = job.table
    if (text := filter_of(job.options, table.id)) is None:
        raise InvalidInput("The filter was saved under another LANCEGATE_SECRET_KEY. Submit the erasure again.")
    if job.options["dry_run"]:
        return {"dry_run": True} | erasing.Erasing(table, text, job, uuid4(), None, lambda _: None).dry_run()
    erasure = _unfinished(table.id, text) or Erasure(table_id=table.id)
    erasure.job_id, erasure.user_id = job.id, owners.user_id(job.caller.user)

    def save(state: str) -> None:
        erasure.sealed = seal({str(table.id): text, "state": state})
        erasure.save()

    job.commits_in_parts()
    work = erasing.Erasing(table, text, job, erasure.id, unseal(erasure.sealed).get("state"), save)
    report = work.run(functools.partial(_refresh, job), job.options.get("max_rows"))
    erasure.finished_at, erasure.sealed = timezone.now(), ""
    about = {
        "id": str(erasure.id),
        "job": str(job.id),
        "user": job.caller.user,
        "time": erasure.finished_at.isoformat(),
    }
    erasure.receipt = signing.signed(receipts.PURPOSE, about | {"table_id": str(table.id)} | report)
    with transaction.atomic():
        erasure.save()
        _forget_filters(table.id, job.id, text)
    records.empty_write_ahead_log()
    return _result(erasure)


def _result(erasure: Erasure) -> Options:
    return {"dry_run": False, **(erasure.receipt or {})}


def _forget_filters(table_id: UUID, own: UUID, text: str) -> None:
    """Delete the stored filter from this job, the table's ended dry runs, and earlier tries of this filter."""
    for job in Job.objects.filter(kind=KIND, table_id=table_id, options__has_key=SEALED):
        is_spent = job.options["dry_run"] or filter_of(job.options, table_id) == text
        if job.id == own or (is_spent and job.state not in ACTIVE):
            Job.objects.filter(pk=job.pk).update(options={k: v for k, v in job.options.items() if k != SEALED})


def _refresh(job: JobRun, ref: TableRef, is_full: bool) -> int:
    from lancegate.services.derived import syncing, view_refreshes  # they load DataFusion

    try:
        return int(view_refreshes.refresh(syncing.part(job, 0.01, 0.05), ref, is_full=is_full)["version"])
    except LancegateError as error:  # its message may quote a value
        message = f"The materialized view {ref} cannot be refreshed. Refresh it to see why, or drop it. Then retry."
        raise type(error.plain())(message) from None


def _open(caller: Caller, ref: TableRef, options: Options) -> Target:
    return reach.open_to_erase(caller, ref)


kinds = [JobKind(KIND, Action.DELETE, _check, _run, maintenance=True, repeatable=True, authorize_with=_open)]
