"""Runs a statement for an entrance. The result is complete before any is sent, so no error can come midway."""

import io
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import IO, Any
from uuid import UUID

import pyarrow as pa
from django.conf import settings
from django.utils import timezone

from lancegate.core.arrow.packing import as_stream
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput, TooLarge
from lancegate.records.sql.models import Cancellation
from lancegate.services.automation import jobs
from lancegate.services.automation.jobs import JobView
from lancegate.services.sql import pool, sessions
from lancegate.services.sql.messages import STATUS, Report, Request

CHUNK_BYTES = 2**20
MAX_ID_LENGTH = 200
CANCEL_CHECK_SECONDS = 0.25
CANCELLATIONS_KEPT = timedelta(minutes=10)


@dataclass(frozen=True)
class Result:
    """Read it once, by any one method: that also frees its file."""

    file: IO[bytes]  # an Arrow stream
    report: Report

    @property
    def size(self) -> int:
        return self.file.seek(0, 2)

    def chunks(self) -> Iterator[bytes]:
        with self.file:
            self.file.seek(0)
            yield from iter(lambda: self.file.read(CHUNK_BYTES), b"")

    def reader(self) -> pa.RecordBatchReader:
        self.file.seek(0)
        stream = pa.ipc.open_stream(self.file)

        def batches() -> Iterator[pa.RecordBatch]:
            with self.file:
                yield from stream

        return pa.RecordBatchReader.from_batches(stream.schema, batches())

    def table(self) -> pa.Table:
        return self.reader().read_all()


def run(
    request: Request,
    *,
    query_id: str | None = None,
    has_left: Callable[[], bool] = lambda: False,
    wait: Callable[[Report], bool] = lambda report: True,
) -> Result:
    """``has_left`` tells whether the client has hung up. Without ``wait``, a statement with a job gives its id."""
    _check(request)
    if request.session is not None:
        request = replace(request, session=sessions.own_name(request.caller, request.session))
    is_withdrawn = _cancel_check(request.caller, query_id)
    file = tempfile.TemporaryFile(dir=settings.SPOOL)  # noqa: SIM115
    try:
        report = pool.shared().run(request, file, lambda: has_left() or is_withdrawn())
    except BaseException:
        file.close()
        raise
    if report.job_id is None or not wait(report):
        return Result(file, report)
    file.close()
    if report.is_copy:
        outcome = _status_of_copy(request.caller, report.job_id, lambda: has_left() or is_withdrawn())
    else:
        outcome = _report_of(_awaited(request.caller, report.job_id, is_withdrawn, has_left))
    return Result(io.BytesIO(as_stream(outcome)), report)


def hang_up_check(environ: Mapping[str, Any]) -> Callable[[], bool]:
    """The ``has_left`` of an HTTP request."""
    event: threading.Event = environ.get("lancegate.client_left") or threading.Event()
    return event.is_set


def _check(request: Request) -> None:
    if len(request.sql.encode(errors="replace")) > (limit := settings.MAX_FILTER_BYTES):
        raise TooLarge(f"The statement is over {limit} bytes (LANCEGATE_MAX_FILTER_BYTES).", field="sql")
    if "\0" in request.sql:
        raise InvalidInput("The statement holds a NUL.", field="sql")


def cancel(caller: Caller, query_id: str) -> None:
    """Stop the caller's own statement of this id, wherever it runs, even if it is yet to arrive."""
    if len(query_id) > MAX_ID_LENGTH:
        raise InvalidInput(f"A query's id is at most {MAX_ID_LENGTH} characters long.")
    Cancellation.objects.filter(time__lt=timezone.now() - CANCELLATIONS_KEPT).delete()
    Cancellation.objects.create(user=_sender(caller), query_id=query_id)


def _sender(caller: Caller) -> str:
    """The user who really sent it. Someone who views as a user cancels their own statements, and not that user's."""
    return caller.viewed_by or caller.user


def _cancel_check(caller: Caller, query_id: str | None) -> Callable[[], bool]:
    """A function that tells if the query was canceled. It polls at intervals, so quick queries skip the database."""
    due = time.monotonic() + CANCEL_CHECK_SECONDS

    def is_withdrawn() -> bool:
        nonlocal due
        if query_id is None or time.monotonic() < due:
            return False
        due = time.monotonic() + CANCEL_CHECK_SECONDS
        asked = Cancellation.objects.filter(user=_sender(caller), query_id=query_id)
        return asked.exists() and bool(asked.delete())

    return is_withdrawn


def _awaited(caller: Caller, job_id: UUID, is_withdrawn: Callable[[], bool], has_left: Callable[[], bool]) -> JobView:
    def left_running(reason: str) -> pool.Stopped:
        return pool.Stopped(f"{reason} The job {job_id} goes on: follow it at /api/v1/jobs/{job_id}.")

    deadline = time.monotonic() + (seconds := settings.SQL_JOB_SECONDS)
    refusal = left_running("Too many statements wait for jobs (LANCEGATE_WEB_THREADS).")
    with pool.shared().place_to_wait(_sender(caller), refusal):
        while (job := jobs.wait(caller, job_id, 0.5)).is_active and not has_left():  # a job outlives its client
            if is_withdrawn() and job.may_cancel:
                with suppress(Conflict):  # it has just committed
                    jobs.cancel(caller, job_id)
            if time.monotonic() > deadline:
                raise left_running(f"The statement has waited for {seconds:g} seconds (LANCEGATE_SQL_JOB_SECONDS).")
    return job


def _status_of_copy(caller: Caller, job_id: UUID, is_withdrawn: Callable[[], bool]) -> pa.Table:
    """Wait for a copy's job, and give its status as if there had been no job.

    A client that hangs up cancels it, so that one that sends the statement again does not get its rows twice.
    """
    job = _awaited(caller, job_id, is_withdrawn, has_left=lambda: False)
    if job.state != "succeeded":
        raise job.failure or pool.canceled()
    return pa.Table.from_pylist([job.result], STATUS)


def _report_of(job: JobView) -> pa.Table:
    if job.state == "failed":
        raise InvalidInput(f"The job {job.id} failed: {job.error}")
    if job.state == "canceled":
        raise pool.Stopped(f"The job {job.id} was canceled.")
    own = {"job_id": str(job.id), "state": job.state}
    rest = {name: _cell(value) for name, value in (job.result or {}).items() if name not in own}
    return pa.Table.from_pylist([own | rest])


def _cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
