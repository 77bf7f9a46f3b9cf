"""A whole manifest file, to open a part of its version or to write it anew. Only an erasure does either.

The names and numbers of the fields are those of Lance's table.proto and transaction.proto. Others pass through.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import lance
from lance.bitmap import Bitmap

from lancegate.core.errors import Conflict
from lancegate.core.protobuf import message_type, parse
from lancegate.engine.format import manifests, paths
from lancegate.engine.storage.locations import Location

TOMBSTONE = 2**64 - 2  # in a data file's fields: -2, for a column that another file has replaced
NO_PARENT = 2**64 - 1
HAS_DELETIONS, STABLE_ROW_IDS = 1, 2
# Other features, such as overlays, keep values in files that a fragment does not list as its data files.
_KNOWN_FEATURES = 0b1_1011_1111 | 1 << 14  # the last is managed blobs

Field = message_type(
    "StoredField", name=(2, str), id=(3, int), parent_id=(4, int), type=(5, str), dictionary=(8, bytes)
)
DataFile = message_type(
    "StoredDataFile", path=(1, str), fields=(2, [int]), columns=(3, [int]), major=(4, int), minor=(5, int),
    size=(6, int), base_id=(7, int),
)  # fmt: skip
DeletionFile = message_type("StoredDeletionFile", read_version=(2, int), id=(3, int), rows=(4, int))
Fragment = message_type(
    "StoredFragment", id=(1, int), files=(2, [DataFile]), deletion_file=(3, DeletionFile), rows=(4, int),
    row_ids=(5, bytes),
)  # fmt: skip
Index = message_type(
    "StoredIndex",
    uuid=(1, message_type("StoredUuid", value=(1, bytes))),
    fields=(2, [int]),
    name=(3, str),
    dataset_version=(4, int),
    fragments=(5, bytes),
    details=(6, message_type("StoredDetails", type=(1, str), value=(2, bytes))),
    index_version=(7, int),
    created_at=(8, int),
    base_id=(9, int),
    files=(10, [message_type("StoredIndexFile", path=(1, str), size=(2, int))]),
)
_Indexes = message_type("StoredIndexes", indexes=(1, [Index]))
_Header = message_type(
    "StoredManifest",
    fields=(1, [Field]),
    fragments=(2, [bytes]),
    version=(3, int),
    schema_metadata=(5, [message_type("StoredMetadata", key=(1, str), value=(2, bytes))]),
    index_section=(6, int),
    reader_features=(9, int),
    writer_features=(10, int),
    transaction_file=(12, str),
    bases=(18, [message_type("StoredBase", id=(1, int), is_table=(3, bool), path=(4, str))]),
    branch=(20, str),
    old_transaction_section=(21, int),
    transaction_section=(23, int),
)
_Transaction = message_type(
    "StoredTransaction",
    properties=(4, [message_type("StoredProperty", key=(1, str), value=(2, str))]),
    delete=(101, message_type("StoredDelete", predicate=(3, str))),
    rewrite=(104, bytes),
    update=(108, message_type("StoredUpdate", changed_fields=(6, [int]))),
)
_JsonDetails = message_type("StoredJsonDetails", inner=(2, message_type("StoredInnerDetails", type=(1, str))))
_Bytes = message_type("StoredBytes")
_TRANSACTION_SECTIONS = ("transaction_section", "old_transaction_section")


def copy_of(message: Any) -> Any:
    return type(message).FromString(message.SerializeToString())


@dataclass
class Manifest:
    header: Any  # all but the fragments
    indexes: list[Any]
    transaction: bytes | None
    ending: bytes

    @classmethod
    def read(cls, file: bytes) -> tuple["Manifest", list[bytes]]:
        """Parses a manifest file into the manifest and its fragments. Raises ValueError if the file is torn."""
        _, start, ending = manifests.read(file)
        header = manifests.message_at(file, start, _Header)
        if header.reader_features & ~_KNOWN_FEATURES:
            raise Conflict(f"Version {header.version} uses a feature of Lance that cannot be erased, such as overlays.")
        indexes, transaction, fragments = [], None, list(header.fragments)
        if header.HasField("index_section"):
            indexes = list(manifests.message_at(file, header.index_section, _Indexes).indexes)
        for name in filter(header.HasField, _TRANSACTION_SECTIONS):
            transaction = manifests.message_at(file, getattr(header, name), _Bytes).SerializeToString()
        header.ClearField("fragments")
        return cls(copy_of(header), indexes, transaction, ending), fragments

    def file(self, fragments: Sequence[bytes]) -> bytes:
        header, sections = copy_of(self.header), b""
        if any(field.dictionary for field in header.fields):
            raise Conflict("Lance's oldest format keeps dictionaries in its manifests, where they cannot be erased.")
        header.ClearField("index_section")
        if self.indexes:
            header.index_section, sections = 0, manifests.section(_Indexes(indexes=self.indexes).SerializeToString())
        for name in filter(header.HasField, _TRANSACTION_SECTIONS):
            setattr(header, name, len(sections))
            sections += manifests.section(self.transaction or b"")
        return manifests.joined(sections, _with(header, fragments).SerializeToString(), self.ending)


def _with(header: Any, fragments: Sequence[bytes]) -> Any:
    header.fragments.extend(fragments)
    if any(parse(Fragment, each).HasField("deletion_file") for each in fragments):
        header.reader_features |= HAS_DELETIONS
        header.writer_features |= HAS_DELETIONS
    return header


def opened(root: Location, header: Any, fragments: Sequence[bytes]) -> lance.LanceDataset:
    """Opens only these fragments as a dataset, with no index and a cache of its own. No such version need exist."""
    header = copy_of(header)
    for name in ("index_section", "transaction_file", "branch", *_TRANSACTION_SECTIONS):
        header.ClearField(name)
    manifest = _with(header, fragments).SerializeToString()
    return lance.LanceDataset(root.lance_uri, serialized_manifest=manifest, storage_options=root.storage_options)


def index_id(index: Any) -> str:
    return str(uuid.UUID(bytes=index.uuid.value))


def type_inside(json_index: Any) -> str:
    """The type of the inner index that a JSON index wraps, which pylance does not describe."""
    url: str = parse(_JsonDetails, json_index.details.value).inner.type
    return url.rpartition(".")[2].removesuffix("IndexDetails").lower()


def index_of(segment: lance.Index, root: Location, version: int) -> Any:
    """What a commit would list for a segment that has been built."""
    index = Index(name=segment.name, fields=segment.fields, dataset_version=version)
    index.uuid.value, index.index_version = uuid.UUID(str(segment.uuid)).bytes, segment.index_version
    pickled: Any = Bitmap(sorted(segment.fragment_ids)).__reduce__()
    index.fragments = pickled[1][0]
    if segment.index_details:
        index.details.type, index.details.value = segment.index_details
    if segment.created_at:
        index.created_at = int(segment.created_at.timestamp() * 1000)
    for path, facts in root.files.walk(paths.index_folder(segment.uuid)):
        index.files.add(path=path, size=facts.size)
    return index


def without_quotes(transaction: bytes, scrub: Callable[[str], str]) -> bytes:
    """Removes a delete's filter from a transaction and scrubs its properties. The same bytes if nothing changes."""
    message, is_changed = parse(_Transaction, transaction), False
    if message.delete.predicate:
        message.delete.predicate, is_changed = "", True
    for entry in message.properties:
        if not entry.key.startswith("lancegate.") and (scrubbed := scrub(entry.value)) != entry.value:
            entry.value, is_changed = scrubbed, True
    return bytes(message.SerializeToString()) if is_changed else transaction


def is_compaction(transaction: bytes) -> bool:
    return bool(parse(_Transaction, transaction).HasField("rewrite"))


def updated_fields(transaction: bytes) -> Iterable[int] | None:
    """The ids of the fields that an update set in the rows that it moved. None for any other transaction."""
    message = parse(_Transaction, transaction)
    return message.update.changed_fields if message.HasField("update") else None
