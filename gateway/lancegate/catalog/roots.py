"""Which folders a catalog may use. Overlaps would give the same bytes a second name, with other policies."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from django.conf import settings
from django.db.models import Q

from lancegate.catalog.models import Catalog, Table
from lancegate.core.errors import InvalidInput

# The only part of the home that may hold tables. The rest is the database, keys and spool files.
TABLES_FOLDER = "tables"


def real_folder(text: str, field: str) -> Path:
    """The real path of an existing folder, given as an absolute path or a ``file://`` URI."""
    if "://" in text and not text.startswith("file://"):
        raise InvalidInput(f"{text!r} is not on a local disk, and only local folders are supported.", field=field)
    path = Path(unquote(text.removeprefix("file://")) if text.startswith("file://") else text)
    if not path.is_absolute() or "\0" in str(path):
        raise InvalidInput(f"{text!r} is not an absolute path.", field=field)
    if not os.path.isdir(path):
        raise InvalidInput(f"There is no folder {text!r} on the server.", field=field)
    if not os.access(path, os.R_OK | os.X_OK):
        raise InvalidInput(f"The server may not read the folder {text!r}.", field=field)
    return path.resolve()


def unused_root(name: str) -> Path:
    """A folder in the home that does not exist yet. One that a detached catalog left behind is never reused."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    folders: Iterable[Path] = (settings.HOME / TABLES_FOLDER / each for each in names)
    return next(folder for folder in folders if not folder.exists())


def stored_form(root: Path) -> str:
    return str(root.relative_to(settings.HOME) if root.is_relative_to(settings.HOME) else root)


def check_root(root: Path, catalog_name: str) -> None:
    others = Catalog.objects.exclude(name=catalog_name)
    _refuse_private_files(root, "root")
    _refuse_overlap(root, "root", ((other.root, f"the catalog {other.name!r}") for other in others))
    bases = ((base, f"an external base of {other.name!r}") for other in others for base in other.external_bases)
    _refuse_overlap(root, "root", bases)
    _refuse_overlap(root, "root", _tables_outside_roots())
    if any((folder / "_versions").is_dir() for folder in (root, *root.parents)):
        raise InvalidInput(f"{root} is, or is inside, a table. Give the folder that holds the tables.", field="root")


def check_external_base(base: Path, own_root: Path) -> None:
    """A base may not reach into any catalog, its own included: a table could appear there at any time."""
    _refuse_private_files(base, "external_bases")
    roots = [(catalog.root, f"the catalog {catalog.name!r}") for catalog in Catalog.objects.all()]
    _refuse_overlap(base, "external_bases", [(str(own_root), "this catalog's root"), *roots])
    _refuse_overlap(base, "external_bases", _tables_outside_roots())


def check_table_location(folder: Path, catalog: Catalog) -> None:
    """For a location that a caller chooses. What it overlaps is not named, as they may not know of it."""
    _refuse_private_files(folder, "location")
    catalogs = Catalog.objects.all()
    _refuse_overlap(folder, "location", ((each.root, "another catalog") for each in catalogs if each != catalog))
    bases = ((base, "an external base") for each in catalogs for base in each.external_bases)
    _refuse_overlap(folder, "location", bases)
    if Path(catalog.root).is_relative_to(folder):
        raise InvalidInput(f"{folder} is, or holds, the catalog's root.", field="location")
    if any((outer / "_versions").is_dir() for outer in folder.parents):
        raise InvalidInput(f"{folder} lies inside another table.", field="location")
    for table in Table.objects.filter(Q(catalog=catalog) | Q(path__startswith="/")).select_related("catalog"):
        is_same = table.catalog == catalog and Path(table.uri) == folder
        if _overlap(folder, Path(table.uri)) and not (is_same and table.state == Table.State.RELEASED):
            raise InvalidInput(f"{folder} overlaps another table.", field="location")


def _tables_outside_roots() -> list[tuple[str, str]]:
    tables = Table.objects.filter(path__startswith="/").exclude(state=Table.State.RELEASED)
    return [(table.path, f"the table {table}") for table in tables]


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _refuse_private_files(path: Path, field: str) -> None:
    if _overlap(path, settings.HOME) and not path.is_relative_to(settings.HOME / TABLES_FOLDER):
        raise InvalidInput(f"{path} overlaps the server's home, which holds its database and keys.", field=field)


def _refuse_overlap(path: Path, field: str, taken: Iterable[tuple[str, str]]) -> None:
    for other, owner in taken:
        if _overlap(path, Path(other).resolve()):
            raise InvalidInput(f"{path} overlaps {owner}.", field=field)
