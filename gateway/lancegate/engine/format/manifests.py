"""What we read and change in a table's manifest that pylance does not show.

The file holds messages, each after its length, and ends with a footer that points at the main one. The names and
numbers of the fields are those of Lance's table.proto.
"""

import struct
import uuid
from collections.abc import Callable
from typing import Any

import lance

from lancegate.core.protobuf import message_type, parse
from lancegate.engine.format import internals

MAGIC = b"LANC"  # the last bytes of the file

_LENGTH = struct.Struct("<I")
_FOOTER = struct.Struct("<Q8s")  # where the main message starts; then the format's version and the magic

_BasePath = message_type("BasePath", path=(4, str))
_Manifest = message_type(
    "Manifest",
    version=(3, int),
    index_section=(6, int),
    max_fragment_id=(11, int),
    next_row_id=(14, int),
    base_paths=(18, [_BasePath]),
)
_Index = message_type("IndexMetadata", name=(3, str), details=(6, message_type("Details", value=(2, bytes))))
_IndexSection = message_type("IndexSection", indexes=(1, [_Index]))
_Watermark = message_type("Watermark", shard=(1, message_type("UUID", uuid=(1, bytes))), generation=(2, int))
_MemWalDetails = message_type("MemWalIndexDetails", watermarks=(9, [_Watermark]))


def message_at(file: bytes, offset: int, kind: Any) -> Any:
    start = offset + _LENGTH.size
    if start > len(file) or (end := start + _LENGTH.unpack_from(file, offset)[0]) > len(file):
        raise ValueError("the manifest is cut short")
    return parse(kind, file[start:end])


def read(file: bytes) -> tuple[Any, int, bytes]:
    """The main message, where it starts, and the rest of the footer. Raises ValueError if the file is torn."""
    if len(file) < _FOOTER.size:
        raise ValueError("the manifest is cut short")
    start, ending = _FOOTER.unpack(file[-_FOOTER.size :])
    return message_at(file, start, _Manifest), start, ending


def section(message: bytes) -> bytes:
    return _LENGTH.pack(len(message)) + message


def joined(sections: bytes, main: bytes, ending: bytes) -> bytes:
    return sections + section(main) + _FOOTER.pack(len(sections), ending)


def is_intact(file: bytes) -> bool:
    try:
        return bool(read(file)[0].version)
    except ValueError:
        return False


def watermarks(file: bytes) -> dict[str, int]:
    """For each shard of the MemWAL, the newest generation that this version holds."""
    for index in message_at(file, read(file)[0].index_section, _IndexSection).indexes:
        if index.name == internals.MEM_WAL_INDEX:
            marks = parse(_MemWalDetails, index.details.value).watermarks
            return {str(uuid.UUID(bytes=mark.shard.uuid)): mark.generation for mark in marks}
    raise ValueError(f"the manifest does not list {internals.MEM_WAL_INDEX}")


def with_base_paths(file: bytes, change: Callable[[str], str]) -> bytes:
    """The same manifest, with a change made to the path of each other table whose files it uses."""
    manifest, start, ending = read(file)
    if not manifest.base_paths:
        return file
    for base in manifest.base_paths:
        base.path = change(base.path)
    return joined(file[:start], manifest.SerializeToString(), ending)


def max_fragment_id(dataset: lance.LanceDataset) -> int:
    """The highest fragment id that was ever used, or -1 if none is recorded."""
    manifest = parse(_Manifest, internals.serialized_manifest(dataset))
    return int(manifest.max_fragment_id) if manifest.HasField("max_fragment_id") else -1


def next_row_id(dataset: lance.LanceDataset) -> int:
    return int(parse(_Manifest, internals.serialized_manifest(dataset)).next_row_id)
