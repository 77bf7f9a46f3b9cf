"""Form fields that several screens use."""

import json
from contextlib import suppress
from typing import Any

from cryptography.fernet import InvalidToken
from django import forms

from lancegate.core.ciphers import cipher_for
from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json

_PURPOSE = "lancegate.typed"
_SEALED = "kept-as-typed:"
_SEALED_SECONDS = 24 * 3600


class Lines(forms.CharField):
    """A list, typed one item a line."""

    def __init__(self, rows: int = 2, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows, "spellcheck": "false"}), **options)

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [line.strip() for line in super().clean(value).splitlines() if line.strip()]


class Code(forms.CharField):
    """Text in a fixed-width font, on one line unless ``rows`` are given."""

    def __init__(self, rows: int = 0, **options: Any) -> None:
        look = {"class": "code", "spellcheck": "false"}
        super().__init__(widget=forms.Textarea({"rows": rows, **look}) if rows else forms.TextInput(look), **options)


class Json(Code):
    def prepare_value(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return parse_json(text) if text else None
        except InvalidInput as error:
            raise forms.ValidationError(error.message) from error


class YesNo(forms.NullBooleanField):
    """``unset`` names the third choice, which is None."""

    def __init__(self, unset: str, **options: Any) -> None:
        select = forms.NullBooleanSelect()
        select.choices = [("unknown", unset), ("true", "Yes"), ("false", "No")]
        super().__init__(widget=select, required=False, **options)


def folded(field: forms.Field) -> forms.Field:
    """Put the field under "More options", a section that starts open if one of its fields has a value or an error."""
    field.is_folded = True  # type: ignore[attr-defined]
    return field


class Choices(forms.MultipleChoiceField):
    """A checkbox for each name. ``names`` may be a function that returns them."""

    widget = forms.CheckboxSelectMultiple({"class": "choices"})

    def __init__(self, names: Any = (), **options: Any) -> None:
        super().__init__(choices=lambda: [(name, name) for name in (names() if callable(names) else names)], **options)


def seal(text: str) -> str:
    """Encrypt typed text, so that a page can post it back without showing it."""
    return _SEALED + cipher_for(_PURPOSE).encrypt(text.encode()).decode()


def unseal(text: str) -> str:
    """Decrypt the output of ``seal``. Text that is not sealed, was edited or has expired is returned unchanged."""
    if text.startswith(_SEALED):
        with suppress(InvalidToken, ValueError):
            if (token := text.removeprefix(_SEALED)).rstrip("=").count("=") == 0:  # base64 ignores what follows its end
                return cipher_for(_PURPOSE).decrypt(token, ttl=_SEALED_SECONDS).decode()
    return text


class Sealing(forms.Widget):
    """A secret stays in its box when the form is shown again, but as ciphertext: no page holds it."""

    def format_value(self, value: Any) -> str | None:
        return seal(value) if value and _SEALED not in value else None

    def value_from_datadict(self, data: Any, files: Any, name: str) -> str:
        return unseal(data.get(name, ""))


class SecretInput(Sealing, forms.PasswordInput):
    def __init__(self, attrs: dict[str, Any]) -> None:
        super().__init__(attrs, render_value=True)


class SecretArea(Sealing, forms.Textarea):
    pass


class Secret(forms.CharField):
    """A field that refuses leftover ciphertext, such as an edited or expired secret. Give it a ``Sealing`` widget."""

    def validate(self, value: Any) -> None:
        super().validate(value)
        if value and _SEALED in value:
            raise forms.ValidationError("Type it again, from the start.")


def password(autocomplete: str, **options: Any) -> Secret:
    return Secret(strip=False, max_length=1000, widget=SecretInput({"autocomplete": autocomplete}), **options)
