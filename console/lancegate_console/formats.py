"""Template filters."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime

from django import forms, template
from django.template.defaultfilters import filesizeformat
from django.utils.html import format_html
from django.utils.safestring import SafeString

from lancegate.services.automation import titles
from lancegate.services.automation.job_rules import JobOrder
from lancegate.services.automation.jobs import JobView

register = template.Library()


@register.filter
def moment(when: datetime | None) -> SafeString | str:
    """A time, always with its zone."""
    if not when:
        return "—"
    when = when.astimezone(UTC)
    return format_html(
        '<time datetime="{}"><span>{}</span> <span>{} UTC</span></time>',
        when.isoformat(),
        f"{when:%Y-%m-%d}",
        f"{when:%H:%M:%S}",
    )


@register.filter
def size(count: int | str | None) -> str:
    return filesizeformat(count) if isinstance(count, int) else "—"


@register.filter
def number(count: int | str | None) -> str:
    return f"{count:,}" if isinstance(count, int) else "—"


@register.filter
def pairs(mapping: Mapping[str, object] | None) -> list[tuple[str, object]]:
    """The items of a mapping with user-chosen keys. In a template, ``mapping.items`` would find a key "items" first."""
    return list(mapping.items()) if mapping else []


@register.filter
def folded_fields(form: forms.Form) -> list[forms.BoundField]:
    return [each for each in form.visible_fields() if getattr(each.field, "is_folded", False)]


@register.filter
def is_in_use(fields: list[forms.BoundField]) -> bool:
    return any(each.errors or each.value() not in (None, "", []) for each in fields)


@register.filter
def job_title(job: JobView | JobOrder) -> str:
    return titles.title_of(job.kind, job.options)


@register.filter
def kind_title(kind: str) -> str:
    return titles.title_of(kind)


@register.filter
def plain(value: object) -> str:
    """A JSON value or a list of them, as it would be typed."""
    if isinstance(value, list):
        return ", ".join(map(plain, value))
    return value if isinstance(value, str) else json.dumps(value)
