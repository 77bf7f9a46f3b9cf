"""Tables and views as one list, which is how SQL tools browse them."""

from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError
from lancegate.core.names import TableRef, join_name
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import listings, locating
from lancegate.door.derived import views
from lancegate.records.views.models import View


class Kind(StrEnum):
    MATERIALIZED_VIEW = "MATERIALIZED VIEW"
    TABLE = "TABLE"
    VIEW = "VIEW"


class Relation(NamedTuple):
    ref: TableRef
    view: View | None

    @property
    def kind(self) -> Kind:
        return Kind.TABLE if self.view is None else Kind.MATERIALIZED_VIEW if self.view.is_materialized else Kind.VIEW

    @property
    def names(self) -> tuple[str, str, str]:
        """Its catalog, its schema and its own name. A nested namespace is one schema with dots in its name."""
        return self.ref.catalog, join_name(self.ref.path), self.ref.name


def usable(caller: Caller) -> list[Relation]:
    """The tables and views the caller may use, by name. Tools cache the list, so new local tables are found first."""
    for catalog in listings.list_catalogs(caller):
        if not catalog.is_on_s3:
            with suppress(LancegateError):
                locating.find_new(catalog)
    found: dict[TableRef, View | None] = {each.ref: None for each in listings.usable_tables(caller, None)}
    found.update(views.usable(caller, None))
    return sorted((Relation(*each) for each in found.items()), key=lambda each: each.names)


def described(caller: Caller, ref: TableRef) -> OpenTable | None:
    """Open a table to describe it. None if it is forbidden or unreadable, so that one table cannot fail a listing."""
    if decisions.may(caller, Action.SELECT, ref):
        with suppress(LancegateError):
            return open_table(caller, ref, Action.SELECT, detail="describe")
    return None


def key_name(ref: TableRef) -> str:
    """Tools want a name for a primary key, and Lance keeps none."""
    return f"{ref.name}_pkey"
