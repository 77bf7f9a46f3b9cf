"""Attaches, changes and detaches catalogs. None of it writes under a root."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from django.db import transaction
from django.db.models import TextField, Value
from django.db.models.functions import Concat, Substr

from lancegate.catalog import registry, roots
from lancegate.catalog.models import Catalog
from lancegate.core import locks
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, NamespaceExists
from lancegate.core.names import DEFAULT_CATALOG, NamePattern, check_new_part, join_name
from lancegate.door import decisions, locating
from lancegate.iam.renames import carry_statements

# Held while a folder is checked against the others and saved, so that two overlapping ones cannot both pass.
_ROOTS_LOCK = "catalog roots"


def attach(
    caller: Caller,
    name: str,
    *,
    root: str | None = None,
    external_bases: Sequence[str] = (),
    read_only: bool = False,
    stable_row_ids: bool = False,
) -> Catalog:
    """Attach an existing folder, or with no root a new empty one. One that cannot be written is read-only."""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"attach the catalog {name}")
    with locks.hold(_ROOTS_LOCK):
        _check_free(name)
        folder = roots.real_folder(root, "root") if root else roots.unused_root(name)
        roots.check_root(folder, name)
        bases = _checked_bases(external_bases, folder)
        folder.mkdir(parents=True, exist_ok=True)
        catalog = Catalog.objects.create(
            name=name,
            stored_root=roots.stored_form(folder),
            external_bases=bases,
            read_only=read_only or not os.access(folder, os.W_OK),
            stable_row_ids=stable_row_ids,
        )
    locating.sweep(catalog)
    return catalog


def describe(caller: Caller, name: str) -> Catalog:
    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, f"read the catalog {name}")
    return registry.get_catalog(name)


def change(
    caller: Caller,
    name: str,
    *,
    new_name: str | None = None,
    external_bases: Sequence[str] | None = None,
    read_only: bool | None = None,
    stable_row_ids: bool | None = None,
) -> Catalog:
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"change the catalog {name}")
    with locks.hold(_ROOTS_LOCK):
        catalog = registry.get_catalog(name)
        if external_bases is not None:
            catalog.external_bases = _checked_bases(external_bases, Path(catalog.root))
        if read_only is not None:
            catalog.read_only = read_only or not os.access(catalog.root, os.W_OK)
        if stable_row_ids is not None:
            catalog.stable_row_ids = stable_row_ids
        with transaction.atomic():
            if new_name is not None and new_name != name:
                _rename(catalog, new_name)
            catalog.save()
    return catalog


def _rename(catalog: Catalog, name: str) -> None:
    """Every statement that names the catalog goes with it, wildcards too, so that no deny is left behind."""
    if catalog.name == DEFAULT_CATALOG:
        raise Conflict(f"The catalog {catalog.name!r} is the default one and cannot be renamed.", field="name")
    _check_free(name)
    old, new = join_name([catalog.name]), join_name([name])
    for rows, fields in (
        (catalog.tables.all(), ("full_name", "namespace_name")),
        (catalog.namespaces.all(), ("full_name", "parent_name")),
    ):
        for field in fields:
            renamed = Concat(Value(new), Substr(field, len(old) + 1), output_field=TextField())
            rows.filter(**{f"{field}__isnull": False}).update(**{field: renamed})

    def moved(resource: str) -> str:
        pattern = NamePattern.parse(resource)
        is_ours = pattern.parts[0] == catalog.name and not (pattern.is_prefix and len(pattern.parts) == 1)
        return str(replace(pattern, parts=(name, *pattern.parts[1:]))) if is_ours else resource

    carry_statements(moved)
    catalog.name = name


def _check_free(name: str) -> None:
    check_new_part(name, "catalog")
    if Catalog.objects.filter(name=name).exists():
        raise NamespaceExists(f"The catalog {name!r} already exists.", field="name")


def refresh(caller: Caller, name: str) -> Catalog:
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"refresh the catalog {name}")
    catalog = registry.get_catalog(name)
    locating.sweep(catalog)
    return catalog


def detach(caller: Caller, name: str) -> None:
    """Forget the catalog and its names. Its tables stay where they are."""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"detach the catalog {name}")
    if name == DEFAULT_CATALOG:
        raise Conflict(f"The catalog {name!r} is the default one and cannot be detached.")
    with transaction.atomic():
        registry.get_catalog(name).delete()


def prepare_default(root: str | None) -> Catalog:
    """At start-up, make the catalog ``lance``, or move it to the root that the operator gives."""
    with locks.hold(_ROOTS_LOCK):
        catalog = Catalog.objects.filter(name=DEFAULT_CATALOG).first() or Catalog(name=DEFAULT_CATALOG)
        if root or not catalog.pk:
            folder = roots.real_folder(root, "root") if root else roots.unused_root(DEFAULT_CATALOG)
            if roots.stored_form(folder) != catalog.stored_root:
                roots.check_root(folder, DEFAULT_CATALOG)
                _checked_bases(catalog.external_bases, folder)
                folder.mkdir(parents=True, exist_ok=True)
                catalog.stored_root, catalog.read_only = roots.stored_form(folder), not os.access(folder, os.W_OK)
                catalog.save()
    locating.sweep(catalog)
    return catalog


def _checked_bases(bases: Sequence[str], root: Path) -> list[str]:
    folders = [roots.real_folder(base, "external_bases") for base in bases]
    for folder in folders:
        roots.check_external_base(folder, root)
    return sorted(set(map(str, folders)))
