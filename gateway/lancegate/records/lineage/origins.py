"""Which tables hold rows that were copied from which. Shallow clones and views have records of their own."""

from collections.abc import Iterable
from uuid import UUID

from lancegate.records.lineage.models import DeadLetterSource, Origin


def note(table_id: UUID, source_ids: Iterable[UUID], kind: Origin.Kind) -> None:
    origins = (Origin(table_id=table_id, source_id=each, kind=kind) for each in set(source_ids) - {table_id})
    Origin.objects.bulk_create(origins, ignore_conflicts=True)


def copies_of(table_ids: Iterable[UUID]) -> set[UUID]:
    """The tables copied from these, directly or through others that may be gone. Dead letters count as a copy."""
    start = waiting = set(table_ids)
    found: set[UUID] = set()
    while waiting:
        links = (model.objects.filter(source_id__in=waiting) for model in (Origin, DeadLetterSource))
        waiting = {each for rows in links for each in rows.values_list("table_id", flat=True)} - found
        found |= waiting
    return found - start
