"""Protobuf messages without their schemas, so that fields we do not know survive being rewritten.

Lance's manifests and Flight SQL's commands need a few fields each, which does not earn a dependency on generated code.
"""

from collections import defaultdict

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_WIDTHS = {_FIXED64: 8, _FIXED32: 4}


class Message:
    """Raises ValueError for bytes that are not a message."""

    def __init__(self, data: bytes = b"") -> None:
        self._fields: dict[int, list[tuple[int, bytes]]] = defaultdict(list)  # number: (wire type, payload)
        position = 0
        while position < len(data):
            tag, start = _varint(data, position)
            kind = tag & 7
            if kind == _VARINT:
                _, position = _varint(data, start)
            elif kind == _DELIMITED:
                length, start = _varint(data, start)
                position = start + length
            elif kind in _WIDTHS:
                position = start + _WIDTHS[kind]
            else:
                raise ValueError(f"unknown protobuf wire type {kind}")
            if position > len(data):
                raise ValueError("a protobuf field is cut short")
            self._fields[tag >> 3].append((kind, data[start:position]))

    def _payloads(self, number: int, kind: int) -> list[bytes]:
        return [payload for each, payload in self._fields.get(number, ()) if each == kind]

    def integer(self, number: int) -> int:
        found = self._payloads(number, _VARINT)
        return _varint(found[-1], 0)[0] if found else 0

    def raws(self, number: int) -> list[bytes]:
        return self._payloads(number, _DELIMITED)

    def raw(self, number: int) -> bytes:
        found = self.raws(number)
        return found[-1] if found else b""

    def message(self, number: int) -> "Message":
        return Message(self.raw(number))

    def messages(self, number: int) -> list["Message"]:
        return [Message(payload) for payload in self.raws(number)]

    def set_integer(self, number: int, value: int) -> None:
        self._fields[number] = [(_VARINT, _encoded(value))]

    def set_raw(self, number: int, value: bytes) -> None:
        self._fields[number] = [(_DELIMITED, value)]

    def set_messages(self, number: int, messages: list["Message"]) -> None:
        self._fields[number] = [(_DELIMITED, bytes(message)) for message in messages]

    def __bytes__(self) -> bytes:
        return b"".join(
            _encoded(number << 3 | kind) + (_encoded(len(payload)) if kind == _DELIMITED else b"") + payload
            for number, values in self._fields.items()
            for kind, payload in values
        )


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number that begins at ``start``, and where it ends."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise ValueError("a protobuf number is cut short")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
