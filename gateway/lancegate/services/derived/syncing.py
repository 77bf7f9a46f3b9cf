"""The steps of a ``sync`` job. Each looks at what is there, so a job that starts again does only what is left."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, cast

import pyarrow as pa

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.documents import MAX_FILE_BYTES, VECTOR, chunks_of
from lancegate.core.errors import AlreadyExists, TooLarge
from lancegate.core.expressions.quoting import quote_string
from lancegate.core.model_specs import ONNX
from lancegate.core.names import TableRef
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.derived import backfill, declaring, freshness, views
from lancegate.door.reads import scanning
from lancegate.door.upkeep import index_builds, indexes
from lancegate.door.upkeep.index_specs import IndexSpec
from lancegate.door.writes import columns, merges
from lancegate.door.writes.committing import Written
from lancegate.door.writes.merges import Merge
from lancegate.records.views.registry import sql_name
from lancegate.services.automation.job_runs import JobRun, Options
from lancegate.services.derived import computed_columns, models, view_refreshes
from lancegate.services.sql import statements
from lancegate.services.sql.context import Context
from lancegate.services.sql.messages import Request
from lancegate.services.transfers import upload_store
from lancegate.services.transfers.imports import archives
from lancegate.services.transfers.imports.chunks import File

CREATE_TABLE = """CREATE TABLE IF NOT EXISTS {documents} (
  name TEXT PRIMARY KEY, folder TEXT, size BIGINT, sha256 TEXT, content BLOB,
  text TEXT GENERATED ALWAYS AS (try_extract_text(content))
)"""
CREATE_VIEW = """CREATE MATERIALIZED VIEW IF NOT EXISTS {chunks} AS
SELECT d.name, d.folder, c.position, c.text FROM {documents} AS d, chunks(d.text, {model}) AS c
WITH NO DATA"""

ROWS_FOR_VECTOR_INDEX = 50_000  # below this, a search with no index is about as fast, and exact
# Refresh an index only above this fraction. Searches cover unindexed rows too, and autopilot indexes them later.
_UNINDEXED_SHARE = 0.1
_FILES_A_COMMIT, _BYTES_A_COMMIT = 2000, 64 * 2**20
_FAILURES_SHOWN = 100
_ROW = pa.schema(
    {
        "name": pa.string(),
        "folder": pa.string(),
        "size": pa.int64(),
        "sha256": pa.string(),
        "content": pa.large_binary(),
    }
)


@dataclass
class _Part:
    """A stand-in for the job, which gives one step its part of the progress bar and saves no notes for a retry."""

    job: JobRun
    start: float
    end: float
    notes: dict[str, Any] = field(default_factory=dict)

    def progress(self, stage: str, fraction: float) -> None:
        self.job.progress(stage, self.start + (self.end - self.start) * fraction)

    def remember(self, **notes: Any) -> None:
        self.notes.update(notes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.job, name)


def part(job: JobRun, start: float, end: float) -> JobRun:
    return cast(JobRun, _Part(job, start, end))


def run(job: JobRun, model: str, *, adds_model: bool) -> Options:
    job.commits_in_parts()
    chunks = chunks_of(job.ref)
    if adds_model:
        job.progress("downloading the model", 0.01)
        with suppress(AlreadyExists):
            models.add(job.caller, model, ONNX)
    names = {"documents": sql_name(job.ref), "chunks": sql_name(chunks), "model": quote_string(model)}
    for ref, statement in ((job.ref, CREATE_TABLE), (chunks, CREATE_VIEW)):
        if not views.is_taken(ref):
            statements.execute(Context(Request(job.caller, statement.format(**names)), begin_commit=lambda: None))
    result = {"table": str(job.ref), "model": model} | _mirror(part(job, 0.02, 0.2))
    if not job.options["files_only"]:
        result["new_chunks"] = view_refreshes.refresh(part(job, 0.2, 0.3), chunks)["rows_added"]
        result["refused_chunks"] = _embed(part(job, 0.3, 0.9), chunks, model)
        result["chunks"] = _index(job, chunks)
        result["unreadable"] = _unreadable(open_table(job.caller, job.ref, Action.SELECT, detail="sync job"))
    if "upload" in job.options:
        upload_store.remove(job.options["upload"])
    return result


def _mirror(job: JobRun) -> dict[str, Any]:
    def merged(rows: pa.Table, plan: Merge) -> Written:
        return merges.merge(merges.open_to_merge(job.caller, job.ref, plan), rows.to_reader(), plan)

    counts, done = {"added": 0, "changed": 0, "removed": 0}, 0
    with ExitStack() as stack:
        files = upload_store.files_of(job.caller, job.options["upload"]) if "upload" in job.options else []
        if job.options["packed"]:
            files = stack.enter_context(archives.members(files, lambda: job.progress("unpacking", 0)))
        for rows in _rows(files):
            job.progress("reading the files", done / len(files))
            written = merged(rows, Merge(["name"], update=True, insert=True))
            counts["added"] += written.inserted
            counts["changed"] += written.updated
            done += len(rows)
    if gone := job.options["remove"]:
        counts["removed"] = merged(pa.table({"name": sorted(set(gone))}), Merge(["name"], delete_matched=True)).deleted
    return counts


def _rows(files: Sequence[File]) -> Iterator[pa.Table]:
    rows: list[dict[str, Any]] = []
    size = 0
    for file in files:
        if file.size > MAX_FILE_BYTES:
            raise TooLarge(f"{file.name} is over {MAX_FILE_BYTES} bytes, the most for a document.")
        with file.open() as source:
            content = source.read()
        values = file.name, file.name.rpartition("/")[0], len(content), hashlib.sha256(content).hexdigest(), content
        rows.append(dict(zip(_ROW.names, values, strict=True)))
        if (size := size + len(content)) >= _BYTES_A_COMMIT or len(rows) == _FILES_A_COMMIT:
            yield pa.Table.from_pylist(rows, _ROW)
            rows, size = [], 0
    if rows:
        yield pa.Table.from_pylist(rows, _ROW)


def _to_maintain(job: JobRun, ref: TableRef) -> OpenTable:
    return open_table(job.caller, ref, Action.MAINTAIN, also=[Action.SELECT], detail="sync job")


def _embed(job: JobRun, chunks: TableRef, model: str) -> int:
    """Fill the vector column, and return how many chunks the model refused.

    The column is added after the first rows, so that a backfill fills it, which reports progress and keeps its work.
    """
    if VECTOR not in _to_maintain(job, chunks).schema.names:
        column = declaring.NewColumn(VECTOR, computed_columns.embedding(model, "text"))
        declaring.add(columns.open_to_alter(job.caller, chunks), [column])
    filled = backfill.fill(_to_maintain(job, chunks), VECTOR, job, job.id, where=None, retry=True)
    if filled.failed:
        job.log(f"{filled.failed} chunks have no vector. The failures of the column {VECTOR} say why.")
    return filled.failed


def _index(job: JobRun, chunks: TableRef) -> int:
    """Returns how many chunks there are."""
    table = _to_maintain(job, chunks)
    count, present = scanning.count(table), indexes.list_indexes(table)
    specs = [IndexSpec("text", "inverted", "text_idx", allow_empty=True)]
    if count >= ROWS_FOR_VECTOR_INDEX:
        specs.append(IndexSpec(VECTOR, "ivf_flat", f"{VECTOR}_idx", parameters={"metric": "cosine"}))
    for number, spec in enumerate(specs):
        own = part(job, 0.9 + 0.05 * number, 0.95 + 0.05 * number)
        index = next((each for each in present if each.columns == (spec.column,)), None)
        if index is None:
            index_builds.build(table.latest(), spec, own, may_split=False)
        elif (index.rows_unindexed or 0) > count * _UNINDEXED_SHARE:
            index_builds.refresh(table.latest(), index.name, own)
    return count


def _unreadable(documents: OpenTable) -> list[dict[str, str]]:
    if "text" not in computed.declared(documents.schema):
        return []
    found = freshness.failures(documents, "text", _FAILURES_SHOWN)
    return [{"name": each.key.get("name", ""), "reason": each.reason} for each in found]
