"""Adds the demo to a server, through the same door as anything else."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Forbidden
from lancegate.core.expressions.quoting import quote_string
from lancegate.core.extras import need_extra
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import catalogs, lifecycle
from lancegate.door.reads import scanning
from lancegate.door.upkeep import index_builds
from lancegate.door.upkeep.index_specs import IndexSpec, default_name
from lancegate.door.writes import row_writes
from lancegate.records.audit import log
from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.models import User
from lancegate.services.people import api_keys, first_start, policies, users
from lancegate.services.upkeep import checkups
from lancegate.services.upkeep import policies as upkeep_policies
from lancegate.services.versions import versioning
from lancegate.services.writes import rows

CATALOG = "demo"
USER = "analyst"
FILMS, PHOTOS, VIDEOS = (TableRef(CATALOG, (), name) for name in ("films", "photos", "videos"))
BRANCH = "better-names"
STATEMENTS = [
    {
        "effect": "allow",
        "actions": ["data:SelectTable"],
        "resources": ["demo.public.photos", "demo.public.videos"],
        "row_filter": "tenant = ${user.tenant}",
    },
    {
        "effect": "allow",
        "actions": ["data:SelectTable"],
        "resources": ["demo.public.films"],
        "row_filter": "country = ${user.country}",
        "masks": {"box_office": "null", "starring": "redact"},
    },
]

_BETTER_NAMES = {"chelsea": "chelsea the cat", "camera": "man with a camera", "coffee": "cup of coffee"}
_FILM_WRITES = 18


def install_demo() -> first_start.NewAccount | None:
    """Returns the demo's user, or None if a catalog of the demo's name is already there."""
    if Catalog.objects.filter(name=CATALOG).exists():
        return None
    need_extra("demo", "The demo")
    from lancegate.services.demo import sources

    photos, videos, films = sources.photos(), sources.videos(), sources.films()

    admin = Caller(User.objects.filter(is_admin=True, is_active=True).earliest("created_at").name, "command")
    catalogs.attach(admin, CATALOG)
    upkeep_policies.change_for_catalog(admin, CATALOG, {"enabled": False})  # so that the demo's finding stays
    lifecycle.create_table(admin, VIDEOS, videos.to_reader())
    _add_photos(admin, photos)
    _add_films(admin, films)
    if User.objects.filter(name=USER).exists():
        return None
    password = first_start.random_password()
    users.create_user(admin, USER, attributes={"tenant": "science", "country": "Japan"}, password=password)
    policies.create_policy(admin, "demo-analyst", statements=STATEMENTS, users=[USER])
    _use_as(Caller(USER, "command"))
    return first_start.NewAccount(USER, password, api_keys.create_key(admin, USER, label="demo")[1])


def _add_photos(admin: Caller, photos: pa.Table) -> None:
    lifecycle.create_table(admin, PHOTOS, photos.to_reader())
    _index_words(admin, PHOTOS, "name")
    versioning.create_branch(admin, PHOTOS, BRANCH, LATEST)
    for old, new in _BETTER_NAMES.items():
        rows.update(admin, PHOTOS, At(branch=BRANCH), f"name = {quote_string(old)}", {"name": new})


def _add_films(admin: Caller, films: pa.Table) -> None:
    """Write the films in many small commits, as a pipeline would, to leave a history and fragments to compact."""
    first, *others = films.to_batches(len(films) // _FILM_WRITES + 1)
    lifecycle.create_table(admin, FILMS, pa.Table.from_batches([first]).to_reader())
    for batch in others:
        table = open_table(admin, FILMS, Action.INSERT, detail="insert")
        row_writes.insert(table, pa.Table.from_batches([batch]).to_reader())
    for column in ("title", "director"):
        _index_words(admin, FILMS, column)
    checkups.measure_again(table.id)


class _Unwatched:
    """A stub job for index builds. The demo's indexes are built before the server starts, so that they work at once."""

    notes: Any = {}
    partitions: Any = None

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    progress = log = remember = about_to_commit = point_of_no_return = _ignore


def _index_words(admin: Caller, ref: TableRef, column: str) -> None:
    table = open_table(admin, ref, Action.MAINTAIN, detail=f"index {column}")
    index_builds.build(table, IndexSpec(column, "inverted", default_name(column)), _Unwatched(), may_split=False)


def _use_as(analyst: Caller) -> None:
    """Run two reads and a forbidden delete as the analyst, so that the audit log has something to show."""
    for ref in (FILMS, PHOTOS):
        scanning.count(open_table(analyst, ref, Action.SELECT, detail="count"))
    with suppress(Forbidden):
        rows.delete(analyst, FILMS, LATEST, "year < 1950")
    log.flush()
