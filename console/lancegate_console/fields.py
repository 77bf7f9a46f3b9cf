"""Form fields that several screens use."""

import json
from typing import Any

from django import forms

from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json


class Lines(forms.CharField):
    """A list, typed one item a line."""

    def __init__(self, rows: int = 2, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows, "spellcheck": "false"}), **options)

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [line.strip() for line in super().clean(value).splitlines() if line.strip()]


class Json(forms.CharField):
    def __init__(self, rows: int = 4, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows, "class": "code", "spellcheck": "false"}), **options)

    def prepare_value(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return parse_json(text) if text else None
        except InvalidInput as error:
            raise forms.ValidationError(error.message) from error


class JsonObject(Json):
    """An empty box is an empty object."""

    def clean(self, value: Any) -> dict[str, Any]:
        if not isinstance(given := super().clean(value) or {}, dict):
            raise forms.ValidationError("Give a JSON object, in curly brackets.")
        return given


class Choices(forms.MultipleChoiceField):
    """Tick boxes for any of some names."""

    widget = forms.CheckboxSelectMultiple({"class": "choices"})

    def __init__(self, names: Any = (), **options: Any) -> None:
        super().__init__(choices=lambda: [(name, name) for name in (names() if callable(names) else names)], **options)


def password(autocomplete: str, **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": autocomplete})
    return forms.CharField(strip=False, max_length=1000, widget=widget, **options)
