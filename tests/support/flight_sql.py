"""Flight SQL commands with any fields, sound or not."""

from functools import cache

from lancegate.core.protobuf import message_type
from lancegate.entrances.flight import messages


@cache
def _with_one_field(number, kind):
    return message_type(f"Test_{kind.__name__}_{number}", value=(number, kind))


def encode(*values):
    """A message whose fields 1, 2… are these bytes and integers."""
    fields = (_with_one_field(number, type(value))(value=value) for number, value in enumerate(values, 1))
    return b"".join(field.SerializeToString() for field in fields)


def pack(name, *values):
    return messages.pack(name, encode(*values))
