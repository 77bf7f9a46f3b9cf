"""A form's initial values when it was rendered. They separate the user's edits from other people's later changes."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.text import Truncator

from lancegate.core.guards import digest
from lancegate_console.attributes import Attributes, Rows
from lancegate_console.fields import Sealing

Value = str | list[str]
# For each input's name: its label, and a digest of its text or the list of its choices.
Baseline = dict[str, list[Any]]

_QUOTED_LENGTH = 300


def of(form: forms.Form) -> Baseline:
    return {each.html_name: [str(each.label), _mark(_initial(each))] for each in _fields(form)}


def is_baseline(given: object) -> bool:
    def is_entry(entry: object) -> bool:
        match entry:
            case [str(), str()]:
                return True
            case [str(), list(choices)]:
                return all(isinstance(each, str) for each in choices)
        return False

    return isinstance(given, dict) and all(map(is_entry, given.values()))


def merge(form: forms.Form, before: Baseline) -> list[str]:
    """Keep what was typed, give every other field its present value, and return a sentence for each change."""
    sent, data = form.data, QueryDict(mutable=True)
    data.update(sent)
    unplaced, notes = dict(before), []
    for each in _fields(form):
        value = now = _initial(each)
        # A row's inputs are named by position, and its columns may have moved.
        names = [name for name in (each.html_name, *unplaced) if name in unplaced and unplaced[name][0] == each.label]
        if names:
            was = unplaced.pop(names[0])[1]
            typed = _plain(each, each.field.widget.value_from_datadict(sent, form.files, names[0]))
            if isinstance(now, list):
                value = sorted(set(now) - (set(was) - set(typed)) | (set(typed) - set(was)))
            elif _mark(typed) != was:
                value = typed
            if _mark(now) != was:
                kept = ", and the form holds your own change" * (value != now)
                notes.append(f"{each.label} is now {_said(each, now)}{kept}.")
        if isinstance(each.field.widget, Rows):
            each.field.widget.put(data, each.html_name, list(value))
        else:
            data.setlist(each.html_name, value if isinstance(value, list) else [value])
    for name, (label, was) in unplaced.items():
        if (text := "\n".join(sent.get(name, "").splitlines())) and isinstance(was, str) and _mark(text) != was:
            notes.append(f"The form no longer has {label}, where you gave “{text}”.")
    form.data = data
    form.full_clean()
    return notes


def _fields(form: forms.Form) -> Iterator[forms.BoundField]:
    return (each for each in form if not (each.field.disabled or isinstance(each.field.widget, Sealing)))


def _initial(bound: forms.BoundField) -> Value:
    return _plain(bound, bound.field.prepare_value(bound.initial))


def _plain(bound: forms.BoundField, value: Any) -> Value:
    """The value in the form in which a browser would post it back."""
    if isinstance(bound.field, forms.MultipleChoiceField | Attributes):
        return sorted(map(str, value or ()))
    if bound.widget_type == "checkbox":
        return str(bool(value))
    return "" if value is None else "\n".join(str(value).splitlines())


def _mark(value: Value) -> Value:
    return value if isinstance(value, list) else digest(value)


def _said(bound: forms.BoundField, value: Value) -> str:
    if bound.widget_type == "checkbox":
        return "on" if value == "True" else "off"
    if isinstance(bound.field, Attributes):
        value = list(map(Attributes.spell, value))
    text = ", ".join(value) if isinstance(value, list) else value
    return f"“{Truncator(text).chars(_QUOTED_LENGTH)}”" if text else "empty"
