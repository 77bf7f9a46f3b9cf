"""The few Flight SQL messages that the server reads and writes, in Protocol Buffers' wire format.

They hold only bytes and small numbers, which does not earn a dependency on generated code.
"""

from collections import defaultdict
from dataclasses import dataclass

from lancegate.core.errors import InvalidInput

_PACKAGE = "type.googleapis.com/arrow.flight.protocol.sql."
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@dataclass(frozen=True)
class Message:
    fields: dict[int, list[bytes | int]]

    def data(self, number: int) -> bytes | None:
        return next((value for value in reversed(self.fields.get(number, [])) if isinstance(value, bytes)), None)

    def texts(self, number: int) -> list[str]:
        try:
            return [value.decode() for value in self.fields.get(number, []) if isinstance(value, bytes)]
        except UnicodeDecodeError as error:
            raise InvalidInput("The command holds text that is not UTF-8.") from error

    def text(self, number: int) -> str | None:
        return next(reversed(self.texts(number)), None)

    def flag(self, number: int) -> bool:
        return any(self.fields.get(number, []))


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise InvalidInput("The command is not a Flight SQL message.")


def decode(data: bytes) -> Message:
    fields: dict[int, list[bytes | int]] = defaultdict(list)
    position = 0
    while position < len(data):
        key, position = _read_varint(data, position)
        number, kind = key >> 3, key & 7
        value, position = _read_varint(data, position) if kind in (_VARINT, _DELIMITED) else (0, position)
        size = value if kind == _DELIMITED else 0 if kind == _VARINT else _FIXED_SIZES.get(kind)
        if size is None or position + size > len(data):
            raise InvalidInput("The command is not a Flight SQL message.")
        fields[number].append(value if kind == _VARINT else data[position : position + size])
        position += size
    return Message(dict(fields))


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def encode(*values: bytes | int) -> bytes:
    """A message whose fields 1, 2… are these."""
    return b"".join(
        _varint(number << 3 | _DELIMITED) + _varint(len(value)) + value
        if isinstance(value, bytes)
        else _varint(number << 3 | _VARINT) + _varint(value)
        for number, value in enumerate(values, 1)
    )


def pack(name: str, *values: bytes | int) -> bytes:
    """A message inside a ``google.protobuf.Any``."""
    return encode((_PACKAGE + name).encode(), encode(*values))


def unpack(data: bytes) -> tuple[str, Message]:
    """The name of the message in an ``Any``, and its fields. LanceDB wraps the ``Any`` in a message of its own."""
    outer = decode(data)
    if not (outer.data(1) or b"").startswith(_PACKAGE.encode()):
        outer = decode(outer.data(2) or b"")
    name = outer.text(1) or ""
    if not name.startswith(_PACKAGE):
        raise InvalidInput("The command is not a Flight SQL message.")
    return name.removeprefix(_PACKAGE), decode(outer.data(2) or b"")
