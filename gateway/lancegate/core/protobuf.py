"""Declares protobuf messages at run time, with only the fields that we use. The others survive being rewritten."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {int: _Field.TYPE_UINT64, bool: _Field.TYPE_BOOL, bytes: _Field.TYPE_BYTES, str: _Field.TYPE_STRING}
_pool = descriptor_pool.DescriptorPool()


def message_type(name: str, /, **fields: tuple[int, Any]) -> Any:
    """Each field is its number and its type: a Python scalar type or a message type, inside a list if it repeats."""
    # Unlike proto2 and proto3, this edition both checks that text is UTF-8 and tells an unset field from an empty one.
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="editions", edition=descriptor_pb2.EDITION_2023)
    message = file.message_type.add(name=name)
    for field_name, (number, kind) in fields.items():
        field = message.field.add(name=field_name, number=number, label=_Field.LABEL_OPTIONAL)
        if isinstance(kind, list):
            field.label, kind = _Field.LABEL_REPEATED, kind[0]
        field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
        if kind not in _SCALARS:
            field.type_name = f".{kind.DESCRIPTOR.name}"
            file.dependency.append(kind.DESCRIPTOR.name)
    _pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


def parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise ValueError(str(error)) from error
