"""Typed access to a JSON object or a query string. An absent value and ``null`` are the same."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn, TypeVar
from urllib.parse import parse_qs

from django.conf import settings

from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import check_no_nul

Value = TypeVar("Value")

MAX_INTEGER = 2**63 - 1


class Arguments:
    """Each getter gives None for an absent value, and refuses one of the wrong type with a sentence that names it."""

    def __init__(self, values: object, name: str = "") -> None:
        if not isinstance(values, Mapping):
            raise InvalidInput(f"{name or 'The body'} must be a JSON object.")
        self.values: Mapping[str, Any] = values
        self._prefix = f"{name}." if name else ""

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def refuse(self, name: str, expected: str) -> NoReturn:
        raise InvalidInput(f"{self._prefix}{name} must be {expected}.")

    def refuse_others(self, *known: str) -> None:
        """Refuse any field that is not ``known``: one that would change the answer must not be silently ignored."""
        if unknown := sorted(name for name in self.values.keys() - set(known) if name in self):
            raise InvalidInput(f"{self._prefix}{unknown[0][:100]} is not supported by this server.")

    def required(self, name: str, value: Value | None) -> Value:
        if value is None:
            raise InvalidInput(f"{self._prefix}{name} is missing.")
        return value

    def text(self, name: str) -> str | None:
        value = self.values.get(name)
        if value is not None and (not isinstance(value, str) or "\0" in value):
            self.refuse(name, "a string without NUL")
        return value

    def required_text(self, name: str) -> str:
        return self.required(name, self.text(name))

    def integer(self, name: str, minimum: int = 0, maximum: int = MAX_INTEGER) -> int | None:
        value = self._scalar(name)
        if value is None:
            return None
        if type(value) is not int or not minimum <= value <= maximum:
            self.refuse(name, f"a whole number from {minimum} to {maximum}")
        return value

    def required_integer(self, name: str, minimum: int = 0, maximum: int = MAX_INTEGER) -> int:
        return self.required(name, self.integer(name, minimum, maximum))

    def number(self, name: str) -> float | None:
        value = self._scalar(name)
        if value is None:
            return None
        with suppress(OverflowError):
            if type(value) in (int, float) and math.isfinite(value):
                return float(value)
        self.refuse(name, "a number")

    def flag(self, name: str, default: bool = False) -> bool:
        value = self._scalar(name)
        if value is not None and not isinstance(value, bool):
            self.refuse(name, "true or false")
        return default if value is None else value

    def choice(self, name: str, *choices: str) -> str:
        """One of ``choices``, the first being the default. ``ExistOk``, ``"ExistOk"`` and ``exist_ok`` are alike."""
        given = self.text(name)
        for choice in choices:
            if given is None or _plain(given) == _plain(choice):
                return choice
        self.refuse(name, f"one of {', '.join(choices)}")

    def items(self, name: str) -> list[Any] | None:
        value = self.values.get(name)
        if value is not None and not isinstance(value, list):
            self.refuse(name, "a list")
        return value

    def texts(self, name: str) -> list[str] | None:
        values = self.items(name)
        if values is not None and not all(isinstance(value, str) and "\0" not in value for value in values):
            self.refuse(name, "a list of strings")
        return values

    def text_map(self, name: str, *, with_nulls: bool = False) -> dict[str, Any] | None:
        """An object whose values are strings."""
        inner = self.inner(name)
        if inner is None:
            return None
        check_no_nul(list(inner.values), name)
        return {key: inner.text(key) if with_nulls else inner.required_text(key) for key in inner.values}

    def inner(self, name: str) -> "Arguments | None":
        return Arguments(self.values[name], self._prefix + name) if name in self else None

    def inners(self, name: str) -> "list[Arguments]":
        """A list of objects, empty if absent."""
        return [Arguments(item, f"{self._prefix}{name}[{at}]") for at, item in enumerate(self.items(name) or [])]

    def _scalar(self, name: str) -> Any:
        return self.values.get(name)


class QueryArguments(Arguments):
    """In a query string every value is text, and a list is a name that repeats."""

    def __init__(self, query: str) -> None:
        try:
            self._lists = parse_qs(query, keep_blank_values=True, max_num_fields=settings.DATA_UPLOAD_MAX_NUMBER_FIELDS)
        except ValueError as error:
            raise InvalidInput("The query string has too many parameters.") from error
        super().__init__({name: values[-1] for name, values in self._lists.items()})

    def items(self, name: str) -> list[Any] | None:
        return self._lists.get(name)

    def _scalar(self, name: str) -> Any:
        text = self.values.get(name)
        if not text:
            return None
        if re.fullmatch(r"-?[0-9]{1,20}", text):
            return int(text)
        return {"true": True, "false": False}.get(text.lower(), text)


def _plain(word: str) -> str:
    return word.strip('"').replace("_", "").lower()
