"""Attaches, changes and detaches catalogs. None of these operations leaves a file under a catalog's root."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from django.db import transaction
from django.db.models import TextField, Value
from django.db.models.functions import Concat, Substr

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput, LancegateError, NamespaceExists
from lancegate.core.names import DEFAULT_CATALOG, DEFAULT_NAMESPACE, NamespaceRef, check_new_part, join_name
from lancegate.core.processes import locks
from lancegate.door.access import decisions
from lancegate.door.catalogs import locating, polaris_entries, renaming, stores, trash
from lancegate.door.derived import view_guards
from lancegate.engine.snapshots import has_versions
from lancegate.records import row_states
from lancegate.records.catalog import addresses, registry, roots, secrets
from lancegate.records.catalog.models import Catalog, Table
from lancegate.records.catalog.options import DEFAULT_NAMESPACE_KEY, WAREHOUSE_KEY, Options, from_environment, merged
from lancegate.records.iam.renames import carry_statements, check_nothing_lifted
from lancegate.records.lineage import detached
from lancegate.records.views import registry as views

logger = logging.getLogger(__name__)


def attach(
    caller: Caller,
    name: str,
    *,
    impl: str = Catalog.Impl.DIR,
    root: str | None = None,
    options: Options | None = None,
    default_namespace: str | None = None,
    external_bases: Sequence[str] = (),
    read_only: bool = False,
    stable_row_ids: bool = False,
) -> Catalog:
    """Attach an existing root, or a new empty one if ``root`` is None. An unwritable root is attached read-only.

    A Polaris catalog's root is its warehouse, where new tables go.
    """
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"attach the catalog {name}")
    _check_free(name)
    catalog = Catalog(name=name, impl=impl, stable_row_ids=stable_row_ids)
    catalog.default_namespace = _checked_namespace(default_namespace or DEFAULT_NAMESPACE)
    if catalog.is_polaris:
        if not (root or "").lower().startswith("s3"):
            raise InvalidInput(f"A Polaris catalog needs {WAREHOUSE_KEY}, an s3:// URI.", field=WAREHOUSE_KEY)
        catalog.stored_root = addresses.s3_uri(root or "", WAREHOUSE_KEY)
    elif root:
        catalog.stored_root = roots.stored_form(roots.place(root, "root"))
    else:
        _choose_root(catalog, may_use_default_store=not options)
    _set_options(catalog, options or {})
    catalog.external_bases = _bases(external_bases)
    _connect(catalog, write=not read_only)
    brought_back = _save(catalog, is_moved=True)

    def discover() -> None:
        _discover(catalog)
        detached.forget_missing(catalog, brought_back)

    locating.sweep_in_time(catalog, discover)
    return catalog


def _checked_namespace(name: str) -> str:
    try:
        locating.check_namespace_name(name)
    except InvalidInput as error:
        raise InvalidInput(error.message, field=DEFAULT_NAMESPACE_KEY) from None
    return name


def _choose_root(catalog: Catalog, *, may_use_default_store: bool) -> None:
    """Pick a new catalog's root: on S3 if the default catalog is, since other machines cannot see this one's home."""
    host = Catalog.objects.filter(name=DEFAULT_CATALOG).first()
    if host is None or not (may_use_default_store and host.is_on_s3):
        catalog.stored_root = roots.stored_form(roots.unused_root(catalog.name))
        return
    places = (stores.root_of(host) / roots.CATALOGS_FOLDER / each for each in roots.folder_names(catalog.name))
    catalog.stored_root = next(
        each.uri
        for each in places
        if not (each.files.exists() or Catalog.objects.filter(stored_root=each.uri).exists())
    )
    catalog.options, catalog.sealed_secrets = host.options, host.sealed_secrets


def _set_options(catalog: Catalog, given: Options) -> bool:
    """Returns whether anything changed."""
    stores.check_extra(catalog)
    old = dict(catalog.options)
    with suppress(secrets.SecretsLost):
        old |= catalog.secrets
    new = merged(old, given, is_on_s3=catalog.is_on_s3, is_polaris=catalog.is_polaris)
    if new != old:
        catalog.set_options(new)
    return new != old


def _bases(given: Sequence[str]) -> list[str]:
    return sorted({roots.place(base, "external_bases") for base in given})


def _connect(catalog: Catalog, *, write: bool) -> None:
    catalog.read_only = not stores.probe(catalog, write=write)
    polaris_entries.probe(catalog)


def _save(catalog: Catalog, *, is_moved: bool, name: str | None = None) -> set[UUID]:
    """Save the catalog unless its locations overlap another's. ``is_moved`` means that its root or endpoint is new.

    Returns the ids of the tables that an earlier catalog at this root had.
    """
    root = stores.root_of(catalog) if is_moved else None
    is_in_table = root is not None and (has_versions(root) or stores.is_inside_table(root))
    elsewhere = stores.rivals_elsewhere(catalog) if is_moved else set()
    with roots.holding(), transaction.atomic():
        before = Catalog.objects.filter(pk=catalog.pk).first()
        if before is None and catalog.pk:
            raise Conflict(f"The catalog {catalog.name!r} was detached meanwhile.")
        if before is None:
            _check_free(catalog.name)
        if is_moved:
            roots.check_root(catalog, elsewhere)
        if is_in_table:
            message = f"{catalog.root} is, or is inside, a table. Give the folder that holds the tables."
            raise InvalidInput(message, field="root")
        for base in catalog.external_bases:
            roots.check_external_base(base, catalog)
        if is_moved and not catalog.is_on_s3:
            os.makedirs(catalog.root, exist_ok=True)
        if before is not None:
            catalog.dropped_namespaces = before.dropped_namespaces
            _pass_on_keys(before, catalog)
        if name is not None and name != catalog.name:
            _rename(catalog, name)
        catalog.save()
        return detached.bring_back(catalog) if before is None else set()


def _pass_on_keys(before: Catalog, after: Catalog) -> None:
    """Give the default catalog's new keys and options to the catalogs that borrowed its old ones."""
    if before.root == after.root and after.is_on_s3:
        for other in Catalog.objects.filter(sealed_secrets=before.sealed_secrets):
            if roots.is_lodger(other, before) and other.options == before.options:
                other.options, other.sealed_secrets = after.options, after.sealed_secrets
                other.save(update_fields=["options", "sealed_secrets"])


def _discover(catalog: Catalog) -> None:
    """Find a saved catalog's tables. If the store fails, they are left for the next sweep to find."""
    try:
        locating.sweep(catalog)
        trash.adopt(catalog)
    except LancegateError as error:
        logger.warning("Cannot look for tables in the catalog %s: %s", catalog, error.message)
        registry.ensure_namespaces(catalog, [catalog.default_place])


def describe(caller: Caller, name: str) -> Catalog:
    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, f"read the catalog {name}")
    return registry.get_catalog(name)


def change(
    caller: Caller,
    name: str,
    *,
    new_name: str | None = None,
    options: Options | None = None,
    external_bases: Sequence[str] | None = None,
    read_only: bool | None = None,
    stable_row_ids: bool | None = None,
) -> Catalog:
    """New options are tested first, and the old ones stay if they do not work."""
    keys = f": {', '.join(sorted(options))}" if options else ""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"change the catalog {name}{keys}")
    with locks.hold(f"catalog {name}"):
        catalog = registry.get_catalog(name)
        caller.expects.check(row_states.state_of(catalog))
        endpoint = catalog.options.get("s3.endpoint")
        is_changed = bool(options and _set_options(catalog, options))
        if external_bases is not None:
            catalog.external_bases = _bases(external_bases)
        if stable_row_ids is not None:
            catalog.stable_row_ids = stable_row_ids
        write = not (catalog.read_only if read_only is None else read_only)
        if is_changed or (write and catalog.read_only):
            _connect(catalog, write=write)
        elif not write:
            catalog.read_only = True
        _save(catalog, is_moved=catalog.options.get("s3.endpoint") != endpoint, name=new_name)
    return catalog


def _rename(catalog: Catalog, name: str) -> None:
    """Rename the catalog in its tables, webhooks and policy statements, wildcards included, so that no deny is lost."""
    if catalog.name == DEFAULT_CATALOG:
        raise Conflict(f"The catalog {catalog.name!r} is the default one and cannot be renamed.", field="name")
    _check_free(name)
    moved = renaming.within((catalog.name,), (name,))
    tables = [table.ref for table in catalog.tables.filter(full_name__isnull=False)]
    tables += [entry.ref for entry in trash.entries().filter(table__catalog=catalog)]
    tables += map(views.plain_ref, catalog.views.all())
    check_nothing_lifted(NamespaceRef(catalog.name), NamespaceRef(name), moved, tables)
    old, new = join_name([catalog.name]), join_name([name])
    for rows, fields in (
        (catalog.tables.all(), ("full_name", "namespace_name")),
        (catalog.namespaces.all(), ("full_name", "parent_name")),
    ):
        for field in fields:
            renamed = Concat(Value(new), Substr(field, len(old) + 1), output_field=TextField())
            rows.filter(**{f"{field}__isnull": False}).update(**{field: renamed})

    carry_statements(moved)
    renaming.carry_webhooks(moved)
    catalog.name = name


def _check_free(name: str) -> None:
    check_new_part(name, "catalog")
    if Catalog.objects.filter(name=name).exists():
        raise NamespaceExists(f"The catalog {name!r} already exists.", field="name")


def refresh(caller: Caller, name: str) -> Catalog:
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"refresh the catalog {name}")
    catalog = registry.get_catalog(name)
    locating.sweep_in_time(catalog, lambda: locating.sweep(catalog))
    return catalog


def detach(caller: Caller, name: str) -> None:
    """Forget a catalog. Its tables and trash stay, and get their ids and names back if the root is attached again."""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"detach the catalog {name}")
    if name == DEFAULT_CATALOG:
        raise Conflict(f"The catalog {name!r} is the default one and cannot be detached.")
    view_guards.check_catalog_unread(registry.get_catalog(name))
    trash.finish_moves(registry.get_catalog(name))
    with transaction.atomic():
        detached.remember(catalog := registry.get_catalog(name))
        row_states.delete_unchanged(caller, catalog)


def prepare_default(root: str | None, *, move_root: bool = False) -> Catalog:
    """At start-up, make the catalog ``lance``, or give it the root and the store's options that the operator gives.

    If neither has changed, a store that is down does not keep the server from starting.
    """
    with from_environment() as options, locks.hold(f"catalog {DEFAULT_CATALOG}"):
        catalog = Catalog.objects.filter(name=DEFAULT_CATALOG).first() or Catalog(name=DEFAULT_CATALOG)
        was = catalog.stored_root, catalog.options.get("s3.endpoint")
        if root or not catalog.pk:
            catalog.stored_root = roots.stored_form(
                roots.place(root, "root") if root else roots.unused_root(catalog.name)
            )
        if not catalog.is_on_s3:
            catalog.set_options({})
            catalog.external_bases = [base for base in catalog.external_bases if not base.startswith(addresses.S3)]
        is_changed = catalog.is_on_s3 and _set_options(catalog, options)
        is_moved = was != (catalog.stored_root, catalog.options.get("s3.endpoint"))
        if is_changed or is_moved:
            _connect(catalog, write=was[0] != catalog.stored_root or not catalog.read_only)
            if catalog.pk and was[0] != catalog.stored_root and not move_root:
                _check_tables_follow(catalog)
            _save(catalog, is_moved=is_moved)
        if not catalog.is_on_s3:  # a local catalog has no keys to reach tables on S3
            catalog.tables.filter(path__startswith=addresses.S3).delete()
    if is_moved or not catalog.is_on_s3:
        _discover(catalog)
    return catalog


def _check_tables_follow(moved: Catalog) -> None:
    """Refuse a new root that would leave tables behind. It passes if there are none, or they were moved there."""
    before = registry.get_catalog(moved.name)
    old, new = stores.root_of(before), stores.root_of(moved)
    tables = before.tables.filter(state__in=(Table.State.PRESENT, Table.State.MISSING))
    paths = [table.path for table in tables if addresses.is_within(table.uri, before.root)]
    if any(has_versions(old / path) for path in paths) or (paths and not any(has_versions(new / p) for p in paths)):
        raise Conflict(
            f"The catalog {moved.name!r} has its tables in {before.root}, not in {moved.root}. Start without --root, "
            f"or change its root for good with: lancegate migrate --root {moved.root} --move-root"
        )
