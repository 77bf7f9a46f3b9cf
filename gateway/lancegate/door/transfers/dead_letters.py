"""Links dead-letter tables to their sources. They hold raw records, to which no row filter or mask can be applied."""

from collections import defaultdict
from uuid import UUID

from lancegate.core.names import TableRef
from lancegate.core.processes import changes
from lancegate.records.catalog.models import Table
from lancegate.records.lineage.models import DeadLetterSource


def link(dead_letters: UUID, source: UUID, source_name: TableRef) -> None:
    """Record a dead-letter table's source. Call it before the first record is written."""
    DeadLetterSource.objects.update_or_create(
        table_id=dead_letters, source_id=source, defaults={"source_name": str(source_name)}
    )
    changes.announce()


def sources_of(ref: TableRef) -> list[TableRef]:
    """The tables whose records this one holds. One that is gone goes by the name that it had."""
    return _all_sources(None).get(str(ref), [])


@changes.cached_until_change
def _all_sources(_: None) -> dict[str | None, list[TableRef]]:
    links = list(DeadLetterSource.objects.all())
    ids = {each for link in links for each in (link.table_id, link.source_id)}
    names = dict(Table.objects.filter(id__in=ids).values_list("id", "full_name"))
    sources = defaultdict(list)
    for each in links:
        sources[names.get(each.table_id)].append(TableRef.parse(names.get(each.source_id) or each.source_name))
    return sources
