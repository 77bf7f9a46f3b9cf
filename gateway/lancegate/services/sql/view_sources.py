"""What the names in a view's query stand for now. The query is kept as it was written, whatever is renamed."""

from collections.abc import Mapping, Sequence

from lancegate.core.errors import ColumnNotFound, TableNotFound
from lancegate.core.expressions.quoting import quote_name
from lancegate.core.names import TableRef
from lancegate.records.views import registry
from lancegate.records.views.models import Source, View


def _source(view: View, written: TableRef) -> Source:
    return next(each for each in view.sources.all() if each.written == str(written))


def name_now(view: View, written: TableRef) -> TableRef:
    if (ref := registry.name_now(_source(view, written).source_id)) is None:
        raise TableNotFound(f"The view {registry.name_now(view.id)} reads {written}, which has been dropped.")
    return ref


def columns_now(view: View, written: TableRef, present: Sequence[str]) -> dict[str, str]:
    """The present name of each column that the view reads. A restore may have brought an old name back."""
    names = {name: now if now in present else name for name, now in _source(view, written).columns}
    if missing := [name for name, now in names.items() if now not in present]:
        raise ColumnNotFound(f"The view {registry.name_now(view.id)} reads the column {missing[0]!r}, which is gone.")
    return names


def as_known(relation: str, given: Sequence[str], own: Sequence[str], names: Mapping[str, str] | None) -> str:
    """SQL that gives the relation the columns and names that the view was made with, so that ``*`` never changes.

    Columns in ``given`` but not in ``own``, such as a search's score, are kept.
    """
    if not names or (list(names) == list(names.values()) == list(own)):
        return relation
    kept = [f"{quote_name(now)} AS {quote_name(name)}" for name, now in names.items()]
    return f"(SELECT {', '.join([*kept, *(quote_name(name) for name in given if name not in own)])} FROM {relation})"
