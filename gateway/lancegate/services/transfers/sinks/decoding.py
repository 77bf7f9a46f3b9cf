"""A record's value as a JSON object: plain JSON, or Avro or JSON Schema in Schema Registry's framing."""

import base64
import datetime
import decimal
import functools
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from cachetools import TTLCache

from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.core.json_text import parse_json
from lancegate.services.transfers.sinks import client
from lancegate.services.transfers.sinks.topics import Record

_ID_BYTES = {b"\x00": 4, b"\x01": 16}  # the schema id's length, by magic byte. No JSON text starts with either
_NO_SUCH_SCHEMA = 40403
# Read each record by its own schema id, without looking up a subject.
_BY_ID_ALONE = {"subject.name.strategy": lambda *_: None}


class Decoder:
    """Raises InvalidInput for a record that cannot be read, and Unavailable if it is the registry that fails."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._unknown: TTLCache[bytes, bool] = TTLCache(1000, ttl=10)

    def decode(self, record: Record, schema: pa.Schema) -> Any:
        value = (record.schema_header or b"") + (record.value or b"")
        if (size := _ID_BYTES.get(value[:1])) is None or len(value) <= 1 + size:
            return parse_json(record.value or b"")
        if self._registry is None:
            try:
                return self._json(value)
            except InvalidInput:
                message = f"The record seems to be in Schema Registry's framing. To read it, set {client.REGISTRY_URL}."
                raise InvalidInput(message) from None
        form = self._schema_type(value[1 : 1 + size])
        if form == "JSON":
            return self._json(value)
        if form != "AVRO":
            raise InvalidInput("The record's schema is neither Avro nor JSON Schema.")
        try:
            with self._asking():  # for the schemas that this one refers to
                return _as_json(self._avro(value), pa.struct(schema))
        except (InvalidInput, Unavailable):
            raise
        except Exception as error:  # fastavro has no error of its own for bad bytes
            raise InvalidInput(f"The record is not valid Avro for its schema ({type(error).__name__}).") from None

    @functools.cached_property
    def _registry(self) -> Any:
        return client.registry(self._settings)

    @functools.cached_property
    def _avro(self) -> Any:
        from confluent_kafka.schema_registry.avro import AvroDeserializer

        return AvroDeserializer(self._registry, conf=_BY_ID_ALONE)

    @functools.cached_property
    def _json(self) -> Any:
        """A deserializer that does not validate, which would fetch each URL in the schema. The table checks records."""
        from confluent_kafka.schema_registry.json_schema import JSONDeserializer

        return JSONDeserializer("{}", conf={"validate": False, **_BY_ID_ALONE}, json_decode=parse_json)

    def _schema_type(self, schema_id: bytes) -> str:
        if schema_id not in self._unknown:
            try:
                with self._asking():
                    if len(schema_id) == 4:
                        return self._registry.get_schema(int.from_bytes(schema_id)).schema_type or "AVRO"
                    return self._registry.get_schema_by_guid(str(uuid.UUID(bytes=schema_id))).schema_type or "AVRO"
            except InvalidInput:
                self._unknown[schema_id] = True
            except (ValueError, TypeError, AttributeError):
                raise Unavailable(
                    f"The server at {client.REGISTRY_URL} does not answer as Schema Registry does."
                ) from None
        raise InvalidInput("Schema Registry does not have the record's schema.")

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Translate Schema Registry's errors. Their text is dropped, as the URL may lead to any server."""
        import httpx2
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            yield
        except SchemaRegistryError as error:
            if error.error_code == _NO_SUCH_SCHEMA:
                raise InvalidInput("Schema Registry does not have the record's schema.") from None
            raise Unavailable(f"Schema Registry does not give a schema (HTTP {error.http_status_code}).") from None
        except httpx2.HTTPError as error:
            raise Unavailable(f"Schema Registry does not answer ({type(error).__name__}).") from None


def _as_json(value: Any, kind: pa.DataType) -> Any:
    """An Avro value as JSON would give it for a column of this type."""
    match value:
        case dict() if pa.types.is_map(kind):
            pairs = ((key, _as_json(each, kind.item_type)) for key, each in value.items())
            return [{kind.key_field.name: key, kind.item_field.name: each} for key, each in pairs]
        case dict():
            kinds = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
            return {name: _as_json(each, kinds.get(name, pa.null())) for name, each in value.items()}
        case list():
            item = getattr(kind, "value_type", pa.null())
            return [_as_json(each, item) for each in value]
        case bytes():
            return base64.b64encode(value).decode()
        case datetime.datetime() | datetime.time():
            # Avro's instants are in UTC, and Arrow refuses more digits than the column's unit has, even zeros.
            text = value.replace(tzinfo=None).isoformat(timespec="microseconds").rstrip("0").rstrip(".")
            is_naive = value.tzinfo is None or (pa.types.is_timestamp(kind) and kind.tz is None)
            return text if is_naive else f"{text}Z"
        case decimal.Decimal():
            return f"{value:f}"
        case datetime.date() | uuid.UUID():
            return str(value)
    return value
