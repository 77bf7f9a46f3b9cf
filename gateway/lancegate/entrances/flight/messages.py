"""The few Flight SQL messages that the server reads and writes, numbered as in FlightSql.proto."""

from typing import Any

from lancegate.core import protobuf
from lancegate.core.errors import InvalidInput

_PACKAGE = b"type.googleapis.com/arrow.flight.protocol.sql."

_Any = protobuf.message_type("Any", type_url=(1, bytes), value=(2, bytes))
Statement = protobuf.message_type("Statement", query=(1, str))
Prepared = protobuf.message_type(
    "Prepared", handle=(1, bytes), columns=(2, bytes), parameter_types=(3, bytes), is_update=(4, bool)
)
Handle = protobuf.message_type("Handle", query=(1, str), parameters=(2, bytes))  # our own, and opaque to clients
UpdateResult = protobuf.message_type("UpdateResult", record_count=(1, int))
Listing = protobuf.message_type(  # lists tables. The command that lists schemas has only the first two fields.
    "Listing",
    catalog=(1, str),
    schema_pattern=(2, str),
    table_pattern=(3, str),
    table_types=(4, [str]),
    include_schema=(5, bool),
)
TableName = protobuf.message_type("TableName", catalog=(1, str), schema=(2, str), table=(3, str))
TypeInfo = protobuf.message_type("TypeInfo", data_type=(1, int))
SqlInfo = protobuf.message_type("SqlInfo", info=(1, [int]))
Ingest = protobuf.message_type(
    "Ingest",
    modes=(1, protobuf.message_type("IngestModes", if_missing=(1, int), if_there=(2, int))),
    table=(2, str),
    schema=(3, str),
    catalog=(4, str),
    temporary=(5, bool),
    options=(1000, [bytes]),
)

# These are Flight.proto's. A map is a list of entries.
Number = protobuf.message_type("Number", number=(1, int))  # a status, or the kind of an error
_Option = protobuf.message_type("Option", name=(1, str), value=(2, protobuf.message_type("OptionValue", text=(1, str))))
SessionOptions = protobuf.message_type("SessionOptions", options=(1, [_Option]))
OptionErrors = protobuf.message_type(
    "OptionErrors", errors=(1, [protobuf.message_type("OptionError", name=(1, str), error=(2, Number))])
)


def parse(kind: Any, data: bytes) -> Any:
    try:
        return protobuf.parse(kind, data)
    except ValueError as error:
        raise InvalidInput("The command is not a Flight SQL message, or holds text that is not UTF-8.") from error


def set_fields(kind: Any, data: bytes) -> dict[str, Any]:
    """The fields that the message sets. An empty text counts as set, since it is a filter too."""
    return {field.name: value for field, value in parse(kind, data).ListFields()}


def prepared(query: str, parameters: bytes | None = None, **described: object) -> bytes:
    """The reply that gives a client the handle of a prepared statement."""
    handle = Handle(query=query, parameters=parameters).SerializeToString()
    return bytes(Prepared(handle=handle, **described).SerializeToString())


def pack(name: str, message: bytes) -> bytes:
    return bytes(_Any(type_url=_PACKAGE + name.encode(), value=message).SerializeToString())


def unpack(data: bytes) -> tuple[str, bytes]:
    """The name of the message in an ``Any``, and the message. LanceDB wraps the ``Any`` in a message of its own."""
    outer = parse(_Any, data)
    if not outer.type_url.startswith(_PACKAGE):
        outer = parse(_Any, outer.value)
    if not outer.type_url.startswith(_PACKAGE):
        raise InvalidInput("The command is not a Flight SQL message.")
    return outer.type_url.removeprefix(_PACKAGE).decode(errors="replace"), outer.value
