"""Which places a catalog may use. Overlaps would give the same bytes a second name, with other policies.

A place is a real path or an S3 URI in its one spelling. Nothing here asks a store. Buckets of one name are taken to be
one bucket, whatever their endpoints; only between two roots can the caller vouch that they are not.
"""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from django.conf import settings
from django.db.models import Q

from lancegate.core.errors import InvalidInput
from lancegate.core.names import DEFAULT_CATALOG
from lancegate.core.processes import locks
from lancegate.records.catalog.addresses import S3, is_within, overlap, s3_uri
from lancegate.records.catalog.models import Catalog, Table

# The only part of the home that may hold tables. The rest is the database, keys and spool files.
TABLES_FOLDER = "tables"
# In a default root on S3, this holds the catalogs that were given no root. Discovery passes over it.
CATALOGS_FOLDER = "__catalogs"
TRASH_FOLDER = ".lancegate-trash"
_OWN_FOLDERS = (CATALOGS_FOLDER, TRASH_FOLDER, ".lancegate-uploads")
_OUTSIDE_ROOT = Q(path__startswith="/") | Q(path__startswith=S3)


def holding() -> AbstractContextManager[None]:
    """The lock to hold while a place is checked and saved, so that two overlapping places cannot both pass.

    Every catalog shares it, so never wait for a store or for Polaris while holding it.
    """
    return locks.hold("catalog roots")


def place(text: str, field: str) -> str:
    """An S3 URI, or the real path of an existing folder that is given as an absolute path or a ``file://`` URI."""
    if text.lower().startswith((S3, "s3a://")):
        return s3_uri(text, field)
    if "://" in text and not text.startswith("file://"):
        raise InvalidInput("Only local folders and s3:// URIs are supported.", field=field)
    path = Path(unquote(text.removeprefix("file://")) if text.startswith("file://") else text)
    if not path.is_absolute() or "\0" in str(path):
        raise InvalidInput(f"{text!r} is not an absolute path.", field=field)
    if not os.path.isdir(path):
        raise InvalidInput(f"There is no folder {text!r} on the server.", field=field)
    if not os.access(path, os.R_OK | os.X_OK):
        raise InvalidInput(f"The server may not read the folder {text!r}.", field=field)
    return str(path.resolve())


def folder_names(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


def unused_root(name: str) -> str:
    """A folder in the home that does not exist yet. One that a detached catalog left behind is never reused."""
    folders: Iterable[Path] = (settings.HOME / TABLES_FOLDER / each for each in folder_names(name))
    return str(next(folder for folder in folders if not folder.exists()))


def stored_form(root: str) -> str:
    return str(Path(root).relative_to(settings.HOME)) if is_within(root, str(settings.HOME)) else root


def stored_path(catalog: Catalog, folder: str) -> str:
    """The path to store in a table's row: relative to the catalog's root if inside it, and otherwise absolute."""
    return folder.removeprefix(f"{catalog.root}/")


def rivals(catalog: Catalog) -> list[Catalog]:
    """The other catalogs whose roots would overlap this one's if they were on the same store."""
    others = Catalog.objects.exclude(pk=catalog.pk)
    return [
        other
        for other in others
        if overlap(catalog.root, _real(other.root)) and not (is_lodger(catalog, other) or is_lodger(other, catalog))
    ]


def is_lodger(catalog: Catalog, host: Catalog) -> bool:
    return host.name == DEFAULT_CATALOG and catalog.root.startswith(f"{host.root}/{CATALOGS_FOLDER}/")


def check_root(catalog: Catalog, elsewhere: Collection[int] = ()) -> None:
    """Refuse a root that overlaps anything in use. ``elsewhere`` holds the ids of rivals that are on another store."""
    root = catalog.root
    _refuse_private_files(root, "root")
    for rival in rivals(catalog):
        if rival.pk not in elsewhere:
            raise InvalidInput(f"{root} overlaps the catalog {rival.name!r}.", field="root")
    others = Catalog.objects.exclude(pk=catalog.pk)
    bases = ((base, f"an external base of {other.name!r}") for other in others for base in other.external_bases)
    _refuse_overlap(root, "root", bases)
    _refuse_overlap(root, "root", _tables_outside_roots())


def check_external_base(base: str, catalog: Catalog) -> None:
    """A base may not reach into any catalog, its own included: a table could appear there at any time."""
    if base.startswith(S3) and not catalog.is_on_s3:
        raise InvalidInput("Only a catalog on S3 has the keys to read a base there.", field="external_bases")
    _refuse_private_files(base, "external_bases")
    roots = [(other.root, f"the catalog {other.name!r}") for other in Catalog.objects.exclude(pk=catalog.pk)]
    _refuse_overlap(base, "external_bases", [(catalog.root, "this catalog's root"), *roots])
    _refuse_overlap(base, "external_bases", _tables_outside_roots())


def check_table_location(folder: str, catalog: Catalog) -> None:
    """Check a location that a caller or Polaris chose. Errors do not name what it overlaps, which may be secret."""
    _refuse_private_files(folder, "location")
    if is_within(catalog.root, folder):
        raise InvalidInput(f"{folder} is, or holds, the catalog's root.", field="location")
    catalogs = Catalog.objects.all()
    if not (catalog.is_on_s3 and is_within(folder, catalog.root)):
        roots = ((each.root, "another catalog") for each in catalogs if each != catalog)
        _refuse_overlap(folder, "location", roots)
    _refuse_overlap(folder, "location", ((f"{catalog.root}/{each}", "the server's own files") for each in _OWN_FOLDERS))
    bases = ((base, "an external base") for each in catalogs for base in each.external_bases)
    _refuse_overlap(folder, "location", bases)
    for table in tables_near(folder, catalog):
        is_same = table.catalog == catalog and table.uri == folder
        if not (is_same and table.state == Table.State.RELEASED):
            raise InvalidInput(f"{folder} overlaps another table.", field="location")


def tables_near(folder: str, catalog: Catalog) -> list[Table]:
    """The tables that overlap a place: the catalog's own, and any that lie outside their roots."""
    path = stored_path(catalog, folder)
    near = Q(path__in=[path, *map(str, PurePosixPath(path).parents)]) | Q(path__startswith=f"{path}/")
    rows = Table.objects.filter(Q(catalog=catalog) & near | _OUTSIDE_ROOT).select_related("catalog")
    return [table for table in rows if overlap(folder, table.uri)]


def _tables_outside_roots() -> list[tuple[str, str]]:
    tables = Table.objects.filter(_OUTSIDE_ROOT).exclude(state=Table.State.RELEASED)
    return [(table.path, f"the table {table}") for table in tables]


def _real(stored: str) -> str:
    return stored if stored.startswith(S3) else os.path.realpath(stored)


def _refuse_private_files(path: str, field: str) -> None:
    if overlap(path, str(settings.HOME)) and not is_within(path, str(settings.HOME / TABLES_FOLDER)):
        raise InvalidInput(f"{path} overlaps the server's home, which holds its database and keys.", field=field)


def _refuse_overlap(path: str, field: str, taken: Iterable[tuple[str, str]]) -> None:
    for other, owner in taken:
        if overlap(path, _real(other)):
            raise InvalidInput(f"{path} overlaps {owner}.", field=field)
