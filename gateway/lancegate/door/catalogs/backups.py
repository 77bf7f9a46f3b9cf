"""Backs up and restores whole tables. It checks no permission: the machine's operator has the secret key anyway.

A backup is also made just before an upgrade, so queries select only the columns that every release's database has.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from uuid import UUID, uuid4

from django.conf import settings
from django.db import transaction

from lancegate.core import durable
from lancegate.core.actions import Action
from lancegate.core.caller import system_caller
from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.core.names import TableRef
from lancegate.core.processes import locks
from lancegate.door.catalogs import locating, polaris_entries, renaming, reserving, stores
from lancegate.door.people import label_backups
from lancegate.engine.catalogs import discovery
from lancegate.engine.format import table_files
from lancegate.engine.format.paths import version_of
from lancegate.engine.format.table_files import TableFile as TableFile
from lancegate.engine.format.table_files import Vanished
from lancegate.engine.snapshots import has_versions
from lancegate.engine.storage.locations import Files as Files
from lancegate.engine.storage.locations import Location
from lancegate.records.audit import log
from lancegate.records.catalog import addresses, options, registry
from lancegate.records.catalog.models import Catalog, DroppedTable, Table
from lancegate.records.lineage.models import ColumnHistory

Kept = TypeVar("Kept")
Contents = Mapping[str, Callable[[], Iterable[bytes]]]  # by path, a way to read each of a table's files

_TRIES = 4
_UNFINISHED = "_restoring"  # a marker file that stays in a table's folder until its restore is complete
_LOCK_WAIT_SECONDS = 3600  # a vacuum of a large table takes long


@dataclass(frozen=True)
class Source:
    """A table as the database recorded it. LanceDB's own list of a root's tables is also one, with no name."""

    id: str
    catalog: str
    path: str
    name: str | None = None

    def __str__(self) -> str:
        return self.name or f"{self.catalog}: {self.path}"


def _catalogs() -> dict[str, Catalog]:
    rows = Catalog.objects.only("name", "impl", "stored_root", "options", "sealed_secrets")
    return {catalog.name: catalog for catalog in rows}


def adopt_new_tables() -> None:
    """Register the tables that other programs wrote to local catalogs while no server was running."""
    for catalog in Catalog.objects.all():
        if not catalog.is_on_s3:
            locating.find_new(catalog)


def sources(*, include_s3: bool) -> list[Source]:
    catalogs = {name: each for name, each in _catalogs().items() if include_s3 or not each.is_on_s3}
    rows = Table.objects.filter(catalog__name__in=catalogs).exclude(state=Table.State.DECLARED).order_by("id")
    columns = rows.values_list("id", "catalog__name", "path", "full_name")
    found = [Source(str(key), catalog, path, name) for key, catalog, path, name in columns]
    for name, catalog in catalogs.items():
        if has_versions(stores.root_of(catalog) / discovery.MANIFEST):
            found.append(Source(str(UUID(int=catalog.pk)), name, discovery.MANIFEST))
    return found


def count_on_s3() -> int:
    return Table.objects.filter(catalog__stored_root__startswith=addresses.S3, state=Table.State.PRESENT).count()


def record(sources: Iterable[Source], detail: str) -> None:
    caller = system_caller("command")
    log.record(
        *(log.Entry(caller, Action.DIRECT_STORAGE, True, str(each), UUID(each.id), detail=detail) for each in sources)
    )


def copy_out(source: Source, keep: Callable[[TableFile, Iterator[bytes], int], Kept]) -> list[Kept]:
    """Give ``keep`` each file of one version of the table, its history and its fresh rows, and their total size.

    Writers wait only while files are listed. If a vacuum or a drop then takes some away, the table is listed again, and
    what is new is copied. The last time, little is left, and the locks are held to the end.
    """
    kept: dict[tuple[str, str], Kept] = {}
    for tries_left in reversed(range(_TRIES)):
        with locks.hold(f"vacuum {source.id}", _LOCK_WAIT_SECONDS):
            pass  # wait for a running vacuum to end, without blocking writers meanwhile
        with ExitStack() as writing, ExitStack() as deleting, suppress(Vanished):
            writing.enter_context(locks.hold(f"table {source.id}", _LOCK_WAIT_SECONDS))
            deleting.enter_context(locks.hold(f"vacuum {source.id}", _LOCK_WAIT_SECONDS))
            if (location := _where_now(source)) is None or not has_versions(location):
                return []
            listed = table_files.heads(files := location.files)
            if tries_left:
                writing.close()
            listed += table_files.rest(files)
            if tries_left:
                deleting.close()
            size, is_complete = sum(file.facts.size for file in listed), True
            for file in listed:
                if (file.path, file.facts.mark) not in kept:
                    try:
                        kept[file.path, file.facts.mark] = keep(file, table_files.pieces(files, file), size)
                    except Vanished:
                        # While the locks are held, only the files of an abandoned write can vanish.
                        is_complete &= not tries_left and not version_of(file.path)
            if is_complete and (not tries_left or _where_now(source) == location):
                return [kept[key] for file in listed if (key := (file.path, file.facts.mark)) in kept]
    raise Unavailable(f"Another program keeps deleting files of {source}. Try again.")


def _where_now(source: Source) -> Location | None:
    if (catalog := _catalogs().get(source.catalog)) is None:
        return None
    if source.path == discovery.MANIFEST:
        return stores.root_of(catalog) / source.path
    if (row := Table.objects.filter(id=source.id).values_list("path", "state").first()) is None:
        return None
    path, state = row
    if state == Table.State.DROPPED:
        stage = DroppedTable.objects.filter(pk=UUID(source.id)).values_list("stage", flat=True).first()
        if stage in (DroppedTable.Stage.ARRIVING, DroppedTable.Stage.RETURNING):
            raise Unavailable(f"{source} is being moved to or from the trash. Try again when that is done.")
    return stores.root_of(catalog) / path


def copy_in(source: Source, files: Contents, old_home: str, labels: label_backups.Packed) -> str | None:
    """Restore a table and return None. If it or another table of its name exists, return that one's name instead."""
    if (catalog := _catalogs().get(source.catalog)) is None:
        raise InvalidInput(f"{source} belongs to the catalog {source.catalog!r}. Attach that first.")
    if any(".." in path.split("/") for path in files):
        raise InvalidInput(f"The backup names a file outside {source}.")
    root = stores.root_of(catalog)

    def fill(location: Location) -> None:
        paths = sorted(files, key=table_files.restoring_order)
        if has_versions(location):  # an earlier restore stopped among the older versions, which are written last
            paths = [path for path in paths if version_of(path) and not location.files.facts(path)]
        write(location.files, _UNFINISHED, [])
        for path in paths:
            content = table_files.rebased(path, files[path](), old_home, str(settings.HOME))
            write(location.files, path, table_files.rebased(path, content, (root / source.path).uri, location.uri))
        location.files.delete(_UNFINISHED)

    with reserving.holding_name(TableRef.parse(source.name)) if source.name else nullcontext():
        is_known = Table.objects.filter(catalog=catalog, path=source.path, full_name=source.name).exists()
        if source.name and not is_known:
            return _copy_in_anew(source, catalog, labels, fill)
        with locks.hold(f"table {source.id}"):
            # Skip a dropped table that has since left the trash, as nothing would ever delete its restored files.
            is_complete = has_versions(root / source.path) and not (root / source.path).files.facts(_UNFINISHED)
            if is_complete or not (is_known or source.path == discovery.MANIFEST):
                return str(source)
            fill(root / source.path)
    return None


def _copy_in_anew(
    source: Source, catalog: Catalog, labels: label_backups.Packed, fill: Callable[[Location], None]
) -> str | None:
    """Restore a table that the database no longer has under the name and path in the backup."""
    ref = TableRef.parse(str(source))
    former = Table.objects.filter(id=source.id).select_related("catalog").first()
    if former and former.full_name and has_versions(stores.location_of(former)):
        return former.full_name  # it was renamed with its rules, which would not cover a copy under the old name
    if locating.exists(ref):
        return str(ref)
    reserving.check_name_free(catalog, ref)
    # Reserve the name first, or discovery would name a renamed table after its folder, where other rules apply.
    record = _reserve(source, catalog, ref, labels)
    with locks.hold(f"table {record.id}"), polaris_entries.adding(catalog, ref, record.uri, None):
        fill(stores.location_of(record))
        registry.set_state([record.id], Table.State.PRESENT)
        registry.ensure_namespaces(catalog, [ref.namespace])
    return None


def _reserve(source: Source, catalog: Catalog, ref: TableRef, labels: label_backups.Packed) -> Table:
    """Create the row of a table being restored. It gets its old id and old folder, each unless that is taken."""
    with reserving.holding_folders(catalog), transaction.atomic():
        former = Table.objects.filter(id=source.id).first()
        if former and former.state == Table.State.DROPPED:
            renaming.share_rules(former.dropped.ref, ref)
        elif former and former.full_name:
            renaming.share_rules(former.ref, ref)
        is_taken = reserving.is_path_taken(catalog, source.path) or has_versions(stores.root_of(catalog) / source.path)
        record = catalog.tables.create(
            id=uuid4() if former else source.id,
            full_name=str(ref),
            namespace_name=str(ref.namespace),
            path=reserving.unused_path(catalog, ref) if is_taken else source.path,
            state=Table.State.MISSING,
        )
        if former and (columns := ColumnHistory.objects.filter(table_id=former.id).first()):
            columns.table_id = record.id  # so that masks follow renames which its versions no longer show
            columns.save()
        for each in (labels, label_backups.packed(UUID(source.id))):  # the labels in the backup, and the current ones
            label_backups.unpack(record.id, each)
    return record


def write(files: Files, path: str, content: Iterable[bytes]) -> None:
    """Write a file atomically."""
    with ExitStack() as when_written:
        if files.uri("").startswith(addresses.S3):
            draft = Path(when_written.enter_context(tempfile.TemporaryDirectory(dir=settings.SPOOL)), "file")
        else:
            durable.make_folders((target := Path(files.uri(path))).parent)
            draft = when_written.enter_context(durable.replacing(target))
        with draft.open("wb") as file:
            file.writelines(content)
        if files.uri("").startswith(addresses.S3):
            files.put_file(draft, path)


def files_at(place: str) -> Files:
    """A folder, or a prefix on the store that the ``LANCEGATE_S3_`` variables describe."""
    if "://" not in place:
        return Location(os.path.abspath(place)).files
    store = Catalog(name="backup", stored_root=addresses.s3_uri(place, "target"))
    with options.from_environment() as given:
        store.set_options(options.merged({}, given, is_on_s3=True, is_polaris=False))
    return stores.root_of(store).files
