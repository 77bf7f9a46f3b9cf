"""Template filters."""

from collections.abc import Mapping
from datetime import UTC, datetime

from django import template
from django.template.defaultfilters import filesizeformat
from django.utils.html import format_html
from django.utils.safestring import SafeString

register = template.Library()


@register.filter
def moment(when: datetime | None) -> SafeString | str:
    """A time, always with its zone."""
    if not when:
        return "—"
    when = when.astimezone(UTC)
    return format_html('<time datetime="{}">{}</time>', when.isoformat(), f"{when:%Y-%m-%d %H:%M:%S} UTC")


@register.filter
def size(count: int | str | None) -> str:
    return filesizeformat(count) if isinstance(count, int) else "—"


@register.filter
def number(count: int | str | None) -> str:
    return f"{count:,}" if isinstance(count, int) else "—"


@register.filter
def pairs(mapping: Mapping[str, object] | None) -> list[tuple[str, object]]:
    """For users' own keys: in a template, ``mapping.items`` would find a key named "items" first."""
    return list(mapping.items()) if mapping else []
