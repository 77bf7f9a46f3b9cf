"""Fields in which a table's name is typed. They offer the names that the user may use, and know the short ones."""

from itertools import islice
from typing import Any

from django import forms

from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef, join_name, split_name
from lancegate.door.catalogs import listings
from lancegate_console import fields, sending

_MOST_LISTED = 5


def table_input() -> forms.TextInput:
    return forms.TextInput({"list": "known-tables", "autocomplete": "off", "spellcheck": "false"})


def _meant_by(text: str) -> list[TableRef]:
    """The user's tables whose names end in ``text``. Empty if it is a full name, or already resolves to one of them."""
    as_it_stands, parts, caller = TableRef.parse(text), split_name(text), sending.current().caller
    if caller is None or len(parts) > 2:
        return []
    usable = (each.ref for each in listings.usable_tables(caller, None, search=f".{join_name(parts)}"))
    found = [ref for ref in usable if ref.parts[-len(parts) :] == parts]
    return [] if as_it_stands in found else found


def _ask_which(found: list[TableRef]) -> forms.ValidationError:
    return forms.ValidationError(f"Give the full name: {' or '.join(map(str, islice(found, _MOST_LISTED)))}.")


class TableName(forms.CharField):
    """For forms that make changes. A short name that only matches tables elsewhere is refused, with the matches."""

    def __init__(self, **options: Any) -> None:
        super().__init__(widget=table_input(), **options)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            if text and not self.disabled and (found := _meant_by(text)):
                raise _ask_which(found)
            return TableRef.parse(text) if text else None
        except InvalidInput as error:
            raise forms.ValidationError(error.message) from error


class TableLines(fields.Lines):
    """Names and patterns, one a line, with a box that searches for a name to add."""

    offers_tables = True


def in_full(form: forms.Form, name: str) -> str:
    """Expand a short table name to its only match. Call it while cleaning a form that changes nothing."""
    try:
        found = _meant_by(text) if (text := form.cleaned_data.get(name, "")) else []
    except InvalidInput as error:
        raise forms.ValidationError(error.message) from error
    if len(found) > 1:
        raise _ask_which(found)
    if found:
        form.data = data = form.data.copy()  # type: ignore[attr-defined]
        text = data[name] = str(found[0])
    return str(text)
