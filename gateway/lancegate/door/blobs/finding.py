"""Finds blobs by key, under the caller's row filter, and remembers where they are until the table changes."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeVar

import pyarrow as pa
from cachetools import FIFOCache

from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import join_path, split_path
from lancegate.core.arrow.columns import holds_bytes, is_blob, type_name
from lancegate.core.caller import Caller
from lancegate.core.errors import (
    ColumnNotFound,
    Conflict,
    Forbidden,
    InvalidInput,
    LancegateError,
    NotFound,
)
from lancegate.core.names import At, TableRef
from lancegate.core.processes import caches
from lancegate.door.access import tables, unaudited
from lancegate.door.access.governed_blobs import BlobsByKey, Cell
from lancegate.door.blobs import descriptions
from lancegate.door.blobs.descriptions import Blob
from lancegate.door.reads.row_keys import key_field, key_text, naming_field
from lancegate.engine.blobs.blob_objects import ObjectSpan
from lancegate.engine.blobs.blob_sources import External, Source
from lancegate.engine.blobs.blob_sources import Reader as Reader
from lancegate.engine.reads import keys, scans
from lancegate.records.audit import log
from lancegate.records.audit.models import Result as AuditResult

Result = TypeVar("Result")

CACHE_BYTES = 128 * 2**20
_ENTRY_BYTES = 1000


Found = Blob | None  # None is a null cell


class _Known(NamedTuple):
    found: Found
    name: log.BlobKey | None = None  # the blob's name in the audit log


def _weight(known: _Known) -> int:
    return _ENTRY_BYTES + (known.found.bytes_in_memory if known.found else 0)


_known: FIFOCache[tuple[object, ...], _Known] = FIFOCache(CACHE_BYTES, _weight)
_lock = threading.Lock()
caches.holds_values_in(_known, _lock)


def asking_for(ref: TableRef, column: str, key_column: str, wanted: Iterable[str]) -> AbstractContextManager[None]:
    """Wrap the opening of a column in this, so that a refusal's audit record names the requested blobs."""
    return log.asking_for(str(ref), [log.BlobKey(column, key_column, key) for key in wanted])


class BlobColumn:
    """One caller's access to the blobs of one column. Every requested key is audited before it is answered."""

    def __init__(self, caller: Caller, ref: TableRef, at: At, column: str, key_column: str) -> None:
        self.table = table = (
            unaudited.open_for_row_ids(caller, ref, at, detail="blob")
            if key_column == scans.ROW_ID
            else unaudited.open_table(caller, ref, Action.SELECT, at, detail="blob")
        )
        if not holds_bytes(field := _field_at(table, split_path(column, table.schema.names))):
            raise InvalidInput(f"The column {column!r} holds {type_name(field)}, not blobs.", field="column")
        self._key = key_field(table, key_column)
        # The log names a row by its key, since a row id means nothing to a reader and can be reused for another row.
        named_by = naming_field(table.schema) if key_column == scans.ROW_ID else None
        self._named_by = named_by if named_by is not None and named_by.name not in table.masks else self._key
        self._column = column
        self._scope = (table.rows_key, column, key_column, self._named_by.name)
        self._blobs = BlobsByKey(table, column, self._key, self._named_by)
        self._entry = table.audit_entry(Action.SELECT, "")

    def remembered(self, key: str) -> Blob | None:
        """Return the blob without blocking if it is cached and this read joins an existing audit record, else None."""
        with _lock:
            known = _known.get((self._scope, key))
        if known is None or known.found is None or known.name is None:
            return None
        return known.found if log.fold_into_record(self._entry.naming(known.name, AuditResult.SERVED)) else None

    def find(self, wanted: Sequence[str]) -> dict[str, Found | LancegateError]:
        """Look up many keys with one scan and audit them in one commit. One key's failure does not affect the rest."""
        with _lock:
            known = {key: _known[self._scope, key] for key in wanted if (self._scope, key) in _known}
        results: dict[str, Found | LancegateError] = {key: each.found for key, each in known.items()}
        names = {key: each.name for key, each in known.items() if each.name}
        try:
            if unknown := set(wanted) - known.keys():
                names |= {key: log.BlobKey(self._column, self._key.name, key) for key in unknown}
                results |= self._look_up(unknown, names)
        except Exception:
            log.record_reads(self._entry.naming(names[key], AuditResult.FAILED) for key in wanted)
            raise
        log.record_reads(self._audit_entry(names[key], results[key]) for key in wanted)
        return results

    def _look_up(self, wanted: set[str], names: dict[str, log.BlobKey]) -> dict[str, Found | LancegateError]:
        """Find uncached blobs, and update ``names`` so that each has one name in the log however it was requested."""
        results: dict[str, Found | LancegateError] = {}
        values: dict[str, Hashable] = {}
        for key in wanted:
            try:
                values[key] = keys.parse_key(self._key, key)
            except InvalidInput as error:
                results[key] = error
        if not values:
            return results
        cells = self._blobs.cells(set(values.values()))
        for key, value in values.items():
            own = cells[value][0].name if cells[value] else None
            field, named = (self._key, value) if own is None else (self._named_by, own)
            names[key] = log.BlobKey(self._column, field.name, key_text(field, named))
        sources = {key: _or_error(self._locate, key, cells[value]) for key, value in values.items()}

        def remember(key: str) -> Found | LancegateError:
            return _or_error(self._remember, key, names[key], sources[key])

        # Each blob that is only in a store costs a round trip to describe.
        far = {key: one for key, one in sources.items() if isinstance(one, ObjectSpan) and not one.begins_in_cache()}
        if len(far) > 1:
            results |= zip(far, next(iter(far.values())).access.gate.side_by_side(remember, far), strict=True)
        return results | {key: remember(key) for key in sources if key not in results}

    def get(self, key: str) -> Found:
        found = self.find([key])[key]
        if isinstance(found, LancegateError):
            raise found
        return found

    def note_unsent(self, key: str) -> None:
        """Correct the audit log for a blob that was found and logged as served, but whose reply then failed."""
        with _lock:
            known = _known.get((self._scope, key))
        name = (known and known.name) or log.BlobKey(self._column, self._key.name, key)
        log.take_back(self._entry.naming(name, AuditResult.SERVED))

    def _audit_entry(self, name: log.BlobKey, outcome: Found | LancegateError) -> log.Entry:
        if not isinstance(outcome, LancegateError):
            return self._entry.naming(name, AuditResult.SERVED)
        if isinstance(outcome, Forbidden):
            return self._entry.naming(name, None)._replace(allowed=False, detail=outcome.message)
        return self._entry.naming(name, log.result_of(outcome))

    def _locate(self, key: str, cells: list[Cell]) -> Source | None:
        if not cells:
            raise NotFound(f"{self.table.ref} has no row where {self._key.name} = {key[:100]!r}.")
        if len(cells) > 1:
            raise Conflict(f"More than one row has {self._key.name} = {key[:100]!r}. Use a column that is unique.")
        return cells[0].locate()

    def _remember(self, key: str, name: log.BlobKey, source: Source | LancegateError | None) -> Found:
        if isinstance(source, LancegateError):
            raise source
        found = None if source is None else _described(source)
        known = _Known(found, name)
        may_change = isinstance(source, External)
        if (
            not may_change
            and self.table.has_steady_rows
            and len(key + name.key_value) < 1000
            and _weight(known) < CACHE_BYTES // 8
        ):
            with _lock:
                _known[self._scope, key] = known
        return found


def _field_at(table: tables.OpenTable, path: Sequence[str]) -> pa.Field:
    field = table.clear_field(path[0])
    for name in path[1:]:
        if is_blob(field) or not pa.types.is_struct(field.type) or name not in field.type.names:
            raise ColumnNotFound(f"There is no column {join_path(path)!r} in {table.ref}.")
        field = field.type.field(name)
    return field


def _or_error(work: Callable[..., Result], *arguments: object) -> Result | LancegateError:
    try:
        return work(*arguments)
    except LancegateError as error:
        return error


def _described(source: Source) -> Blob:
    """Describe a blob. Descriptions of immutable bytes are cached by source, so later versions reuse them."""
    if not descriptions.never_changes(source):
        return descriptions.describe(source)
    with _lock:
        known = _known.get((source,))
    if known is not None and known.found is not None:
        return known.found
    blob = descriptions.describe(source)
    with _lock:
        _known[source,] = _Known(blob)
    return blob
