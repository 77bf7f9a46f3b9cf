"""A decision's row filters and masks, bound to one version of one table."""

import hashlib
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
from cachetools import LRUCache

from lancegate.core.actions import Mask, strictest
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.lexer import scan
from lancegate.core.expressions.quoting import all_of, any_of
from lancegate.core.names import LATEST
from lancegate.door.access import masks, snapshots
from lancegate.door.people import lineage
from lancegate.engine.reads import filters
from lancegate.engine.snapshots import Snapshot
from lancegate.records.catalog.models import Table
from lancegate.records.iam.evaluator import Decision

_VOLATILE = re.compile(r"\b(now|today|current_\w+|rand|random|uuid)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Rules:
    row_filter: str | None  # None admits every row
    masks: Mapping[masks.Path, Mask]
    schema: pa.Schema  # as the caller sees it
    clear_schema: pa.Schema  # only the columns with no mask on or inside them

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.schema.names)

    @cached_property
    def clear_names(self) -> frozenset[str]:
        return frozenset(self.clear_schema.names)

    @cached_property
    def is_steady(self) -> bool:
        """Whether a row that is admitted now will still be admitted later, in the same version."""
        return self.row_filter is None or not _VOLATILE.search(self.row_filter)


_bound: LRUCache[object, Rules] = LRUCache(2048)
_lock = threading.Lock()


def bind(decision: Decision, record: Table, snapshot: Snapshot) -> Rules:
    history = None if decision.is_unrestricted else lineage.stored(record.id)
    head = snapshot if decision.is_unrestricted or snapshot.at == LATEST else snapshots.snapshot_of(record, LATEST)
    statements = [
        (each.resources, each.row_filter, each.filter_saved_at, *each.masks.items()) for each in decision.statements
    ]
    key = (
        snapshot.serial,
        head.serial,
        history and history.revision,
        record.full_name,
        decision.row_filters,
        tuple(decision.labelled.items()),
        *statements,
    )
    with _lock:
        rules = _bound.get(key)
    if rules is None:
        schema = snapshot.schema
        if not decision.is_unrestricted:
            decision = _as_named_in(lineage.view(record, snapshot), decision, record)
        bound = masks.bind(decision.masks, schema)
        seen = [masks.masked_field(field, bound, (field.name,)) for field in schema]
        clear = [field for field in schema if all(path[0] != field.name for path in bound)]
        rules = Rules(row_filter_for(decision, schema), bound, pa.schema(seen, schema.metadata), pa.schema(clear))
        with _lock:
            _bound[key] = rules
    return rules


def row_filter_for(decision: Decision, schema: pa.Schema) -> str | None:
    groups = ((_planned(schema, text) for text in group) for group in decision.row_filters)
    return all_of(*(any_of(filter(None, group)) for group in groups))


def _planned(schema: pa.Schema, row_filter: str) -> str | None:
    """Return the row filter as Lance plans it, or None if it cannot be evaluated on these columns."""
    with suppress(InvalidInput):
        return filters.planned_filter(schema, list(scan(row_filter)))
    return None


def _as_named_in(view: lineage.View, decision: Decision, record: Table) -> Decision:
    """Extend masks to every name their columns may have. A filter whose names now mean other columns admits no row."""
    misleading = {name for statement in decision.statements for name in view.misleading_names(statement)}
    row_filters = tuple(
        tuple(text for text in group if not (misleading and lineage.names_in(text, misleading)))
        for group in decision.row_filters
    )
    labelled = [(name, mask) for column, mask in decision.labelled.items() for name in view.names_of(column)]
    masks = strictest([*view.masks(decision.statements, record.ref).items(), *labelled])
    return replace(decision, row_filters=row_filters, masks=masks)


def digest(decision: Decision) -> str:
    """A hash that is equal for decisions with the same row filters and masks."""
    rules = sorted(map(sorted, decision.row_filters)), sorted(decision.masks.items())
    return hashlib.sha256(repr(rules).encode()).hexdigest()
