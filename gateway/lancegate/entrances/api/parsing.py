"""Reads bodies strictly: an unknown field is refused, so that a misspelt one is never silently ignored."""

from collections.abc import Mapping
from typing import IO, Any

from rest_framework import serializers
from rest_framework.parsers import BaseParser

from lancegate.core.json_text import check_no_nul, parse_json, read_json_body

Values = dict[str, Any]  # a checked body or query


class BoundedJSONParser(BaseParser):
    """The front knows JSON by its exact media type, while ``*/*`` and the like lead here too."""

    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        return parse_json(read_json_body(stream))


class Body(serializers.Serializer[Any]):
    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := sorted(data.keys() - self.fields.keys())):
            raise serializers.ValidationError({unknown[0]: [f"Unknown field. Use {', '.join(self.fields)}."]})
        values = super().to_internal_value(data)
        for name, value in values.items():
            if isinstance(value, dict):  # DRF checks text, but not keys
                check_no_nul(list(value), name)
        return values


class Query(serializers.Serializer[Any]):
    """The parameters of a URL."""


class Shown(serializers.Serializer[Any]):
    """The shape of a reply."""


def validated(shape: type[serializers.Serializer[Any]], data: Any) -> Values:
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def exact_text(**options: Any) -> serializers.CharField:
    return serializers.CharField(trim_whitespace=False, **options)


def names(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), required=False, **options)


def related_names() -> Any:
    return serializers.StringRelatedField(many=True)
