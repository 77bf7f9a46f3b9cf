"""The ``import`` job: every row of an upload in one commit, or none."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa
from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, TableExists, TableNotFound
from lancegate.core.names import At, TableRef, check_new_part
from lancegate.core.processes import locks
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import lifecycle, listings
from lancegate.door.writes import row_writes
from lancegate.door.writes.committing import Written
from lancegate.records.jobs.models import Job
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options
from lancegate.services.automation.kinds import JobKind, read_options
from lancegate.services.transfers import upload_store
from lancegate.services.transfers.imports import archives, previews, readers
from lancegate.services.transfers.imports.chunks import Chunk, File
from lancegate.services.transfers.imports.options import FORMATS, ReadOptions
from lancegate.services.transfers.imports.plans import Planner

SURVEY_FRACTION = 0.4  # the part of the progress bar that the survey takes


class ImportOptions(serializers.Serializer[Any]):
    upload = serializers.CharField()
    mode = serializers.ChoiceField(["create", "append"], required=False, help_text="The default is whichever applies.")
    branch = serializers.CharField(required=False)
    format = serializers.ChoiceField(FORMATS, required=False)
    sheet = serializers.CharField(required=False, trim_whitespace=False)
    encoding = serializers.CharField(required=False)
    separator = serializers.CharField(required=False, trim_whitespace=False)
    header_line = serializers.IntegerField(required=False, min_value=0, max_value=10_000)
    footer_rows = serializers.IntegerField(required=False, min_value=0, max_value=1000)
    quotes = serializers.BooleanField(required=False)
    trim = serializers.BooleanField(required=False)
    decimal_mark = serializers.ChoiceField([".", ","], required=False)
    date_order = serializers.ChoiceField(["dmy", "mdy"], required=False)
    time_zone = serializers.CharField(required=False)
    null_values = serializers.ListField(child=serializers.CharField(), required=False)
    types = serializers.DictField(child=serializers.CharField(), required=False)


def _read_options(options: Options) -> ReadOptions:
    return ReadOptions(**{name: value for name, value in options.items() if name not in ("upload", "mode", "branch")})


def _target(request: JobRequest, options: Options) -> OpenTable | None:
    """The table to add to, or None if one is to be made."""
    if request.existing is not None:
        if options.get("mode") == "create":
            raise TableExists(f"The table {request.ref} already exists.", field="table")
        return request.open(Action.INSERT, At(branch=options["branch"])) if "branch" in options else request.existing
    if options.get("mode") == "append" or "branch" in options:
        raise TableNotFound(f"There is no table {request.ref} to add to.", field="table")
    check_new_part(request.ref.name, "table")
    listings.check_namespace(request.caller, request.ref.namespace)
    return None


def _check(request: JobRequest) -> Options:
    options = read_options(ImportOptions, request.options)
    files, reading = upload_store.files_of(request.caller, options["upload"]), _read_options(options)
    if not archives.needs_unpacking(files, reading):
        readers.formats_of(files, reading)
    # Decided now, so that a table that appears while the job waits is not added to by surprise.
    return options | {"mode": "create" if _target(request, options) is None else "append"}


def preview(caller: Caller, ref: TableRef, given: Options) -> tuple[previews.Preview, bool]:
    """What the job would make of these options, and whether it would add to a table that exists."""
    request = IMPORT.authorize(caller, ref, given)
    options = read_options(ImportOptions, given)
    table = _target(request, options)
    files = upload_store.files_of(caller, options["upload"])
    return previews.preview(files, _read_options(options), table and table.schema), table is not None


def _reported(job: JobRun, files: Sequence[File], chunks: Iterator[Chunk], stage: str, *span: float) -> Iterator[Chunk]:
    starts = list(accumulate((file.size for file in files), initial=0))
    start_of, (low, high) = dict(zip(files, starts, strict=False)), span
    for chunk in chunks:
        yield chunk
        job.progress(stage, low + (high - low) * (start_of[chunk.file] + chunk.bytes_done) / max(starts[-1], 1))


def _run(job: JobRun) -> dict[str, Any]:
    # With this lock, a job that was submitted twice finds the upload gone, and does not add its rows again.
    with locks.hold(f"upload {upload_store.find(job.caller, job.options['upload']).id}"):
        files, options = upload_store.files_of(job.caller, job.options["upload"]), _read_options(job.options)
        with archives.unpacked(files, options, on_progress=lambda: job.progress("unpacking", 0)) as unpacked:
            if readers.formats_of(unpacked.files, options)[0] != "files":
                return _import(job, unpacked.files, options, ingest=False)
            # Only rows that the server builds itself, one for each file, may refer to files for Lance to ingest.
            with upload_store.on_this_machine(unpacked.files) as copies:
                return _import(job, copies, options, ingest=True)


def _import(job: JobRun, files: Sequence[File], options: ReadOptions, *, ingest: bool) -> dict[str, Any]:
    table = _target(job, job.options)
    planner, count = Planner(options, table and table.schema), 0
    for chunk in _reported(job, files, readers.read(files, options, planner.notes), "checking", 0, SURVEY_FRACTION):
        planner.add(chunk)
        count += len(chunk.positions)
    plan = planner.plan()
    if not count and table is not None:
        raise InvalidInput("The files hold no rows.")
    for note in plan.notes:
        job.log(note)

    job.remember(result={"rows": count, "files": len(files), "created": table is None, "notes": plan.notes})
    chunks = _reported(job, files, readers.read(files, options, []), "writing", SURVEY_FRACTION, 1)
    rows = pa.RecordBatchReader.from_batches(plan.schema, plan.batches(chunks))
    if table is None:
        job.about_to_commit()
        version = lifecycle.create_table(job.caller, job.ref, rows, ingest=ingest).version
    else:
        version = row_writes.insert(table, rows, ingest=ingest).version
    return _finish(job, Written(version))


def _finish(job: Job | JobRun, written: Written) -> dict[str, Any]:
    upload_store.remove(job.options["upload"])
    return {**job.notes["result"], "version": written.version}


IMPORT = JobKind("import", Action.INSERT, _check, _run, may_create=True, recover=_finish)
kinds = [IMPORT]
