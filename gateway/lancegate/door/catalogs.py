"""Attaches, changes and detaches catalogs. None of it writes under a root."""

import os
from collections.abc import Sequence
from pathlib import Path

from django.db import transaction

from lancegate.catalog import registry, roots
from lancegate.catalog.models import Catalog
from lancegate.core import locks
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, NamespaceExists
from lancegate.core.names import DEFAULT_CATALOG, check_new_part
from lancegate.door import decisions, locating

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
    check_new_part(name, "catalog")
    with locks.hold(_ROOTS_LOCK):
        if Catalog.objects.filter(name=name).exists():
            raise NamespaceExists(f"The catalog {name!r} already exists.", field="name")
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
        catalog.save()
    return catalog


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
