"""The few Flight SQL messages that the server reads and writes."""

from lancegate.core import protobuf
from lancegate.core.errors import InvalidInput

_PACKAGE = "type.googleapis.com/arrow.flight.protocol.sql."
_NOT_A_MESSAGE = "The command is not a Flight SQL message."


class Message(protobuf.Message):
    """One that a client sent."""

    def __init__(self, data: bytes) -> None:
        try:
            super().__init__(data)
        except ValueError as error:
            raise InvalidInput(_NOT_A_MESSAGE) from error

    def texts(self, number: int) -> list[str]:
        try:
            return [value.decode() for value in self.raws(number)]
        except UnicodeDecodeError as error:
            raise InvalidInput("The command holds text that is not UTF-8.") from error

    def text(self, number: int) -> str | None:
        return next(reversed(self.texts(number)), None)


def encode(*values: bytes | int) -> bytes:
    """A message whose fields 1, 2… are these."""
    message = protobuf.Message()
    for number, value in enumerate(values, 1):
        if isinstance(value, bytes):
            message.set_raw(number, value)
        else:
            message.set_integer(number, value)
    return bytes(message)


def pack(name: str, *values: bytes | int) -> bytes:
    """A message inside a ``google.protobuf.Any``."""
    return encode((_PACKAGE + name).encode(), encode(*values))


def unpack(data: bytes) -> tuple[str, Message]:
    """The name of the message in an ``Any``, and its fields. LanceDB wraps the ``Any`` in a message of its own."""
    outer = Message(data)
    if not (outer.raw(1)).startswith(_PACKAGE.encode()):
        outer = Message(outer.raw(2))
    name = outer.text(1) or ""
    if not name.startswith(_PACKAGE):
        raise InvalidInput(_NOT_A_MESSAGE)
    return name.removeprefix(_PACKAGE), Message(outer.raw(2))
