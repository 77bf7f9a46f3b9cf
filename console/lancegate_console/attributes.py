"""A user's attributes, as rows of a name, a type and a value."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from django import forms
from django.http import QueryDict
from django.template.loader import render_to_string
from django.utils.safestring import SafeString

from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json

_PARTS = ("name", "type", "value")


class _Type(NamedTuple):
    label: str
    read: Callable[[str], Any]
    advice: str = ""


def _number(text: str) -> Any:
    if type(value := parse_json(text)) not in (int, float):
        raise InvalidInput(text)
    return value


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no"):
        raise InvalidInput(text)
    return text.lower() in ("true", "yes")


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


_TYPES = {
    "text": _Type("Text", str),
    "number": _Type("Number", _number, "a number, such as 42"),
    "boolean": _Type("True or false", _truth, "true or false"),
    "texts": _Type("Texts, one a line", _lines),
    "numbers": _Type("Numbers, one a line", lambda text: list(map(_number, _lines(text))), "numbers, one a line"),
    "json": _Type("JSON", parse_json, "JSON"),  # only offered for a saved value that no other type can hold
}


def _row(name: str, value: Any) -> list[str]:
    """The form row for an attribute, using the first type that reads the value back exactly."""
    items = value if isinstance(value, list) else [value]
    text = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in items)
    for kind in _TYPES if "\r" not in text and text == text.strip() else ():
        with suppress(InvalidInput):
            if json.dumps(_TYPES[kind].read(text)) == json.dumps(value):
                return [name, kind, text]
    return [name, "json", json.dumps(value)]


class Rows(forms.Widget):
    """Its value is a list of rows, each as JSON text, so that two people's changes can be merged row by row."""

    template_name = "parts/attributes.html"
    use_fieldset = True

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[str]:
        columns = (data.getlist(f"{name}-{part}") for part in _PARTS)
        rows = (
            (key.strip(), kind, text.replace("\r\n", "\n").strip()) for key, kind, text in zip(*columns, strict=False)
        )
        return [json.dumps(row) for row in rows if row[0] or row[2]]

    def put(self, data: QueryDict, name: str, rows: list[str]) -> None:
        """The inverse of ``value_from_datadict``."""
        for position, part in enumerate(_PARTS):
            data.setlist(f"{name}-{part}", [json.loads(row)[position] for row in rows])

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        rows = [*map(json.loads, value or ()), ("", "text", "")]
        return render_to_string(self.template_name, {"name": name, "rows": rows, "types": _TYPES})


class Attributes(forms.Field):
    widget = Rows

    def prepare_value(self, value: Any) -> Any:
        return [json.dumps(_row(*each)) for each in value.items()] if isinstance(value, dict) else value or []

    @staticmethod
    def spell(row: str) -> str:
        return "{0}: {2}".format(*json.loads(row))

    def clean(self, value: Any) -> dict[str, Any]:
        found = {}
        for name, kind, text in map(json.loads, value):
            if not name or name in found:
                raise forms.ValidationError(f"{name} is given twice." if name else f"Give “{text}” a name.")
            chosen = _TYPES.get(kind, _TYPES["text"])
            try:
                found[name] = chosen.read(text)
            except InvalidInput:
                raise forms.ValidationError(f"{name} must be {chosen.advice}, not “{text}”.") from None
        return found
