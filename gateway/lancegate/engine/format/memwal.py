"""How Lance lays a MemWAL out in files, which pylance does not expose."""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lance
import pyarrow as pa

from lancegate.core.protobuf import message_type, parse
from lancegate.core.write_specs import Sharding
from lancegate.engine.format import manifests, paths
from lancegate.engine.storage.locations import FileFacts, Location

TOMBSTONE = "_tombstone"  # a column of every entry and generation: the row stands for a deletion of its key

ROOT_FOLDER = re.compile(r"(_[\w-]+)?_mem_wal")

_SHARD_NAMESPACE = uuid.UUID("4c534d57-5249-5445-5f53-484152443031")
_SHARD_FOLDER = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_GENERATION_FOLDER = re.compile(r"\w+_gen_([0-9]+)")
_LARGEST_SENTINEL = 1024

_Generation = message_type("Generation", number=(1, int), folder=(2, str), bytes=(3, int), rows=(4, int))
_ShardManifest = message_type(
    "ShardManifest",
    version=(1, int),
    writer_epoch=(2, int),
    replay_after=(3, int),
    last_seen=(4, int),
    current_generation=(6, int),
    generations=(8, [_Generation]),
    status=(15, int),
)


class Malformed(ValueError):
    """A file is missing, or does not hold what it should."""


@dataclass(frozen=True)
class Generation:
    number: int
    folder: str
    bytes: int  # as it was in memory
    rows: int  # overwritten rows and tombstones included


@dataclass(frozen=True)
class Manifest:
    """The state of one shard. A shard whose first writer is only just opening it has version 0."""

    version: int = 0
    writer_epoch: int = 0
    replay_after: int = 0  # the position of the last log entry that a generation covers
    last_seen: int = 0  # lags behind the log's end
    current_generation: int = 1  # the number that the next generation will take
    is_active: bool = True
    generations: tuple[Generation, ...] = ()  # oldest first, compacted ones included until they are collected


def shard_id(mode: Sharding, value: pa.Scalar) -> str:
    """The shard for a value that Lance's sharding function gave, named as LanceDB names it."""
    plain = value.as_py()
    if mode is Sharding.UNSHARDED:
        name = b"unsharded"
    elif mode is Sharding.BUCKET:
        name = b"bucket-%d" % plain
    elif isinstance(plain, str):
        name = b"identity-" + plain.encode()
    else:
        name = b"identity-" + plain.to_bytes(max(value.type.bit_width // 8, 1), "little", signed=plain < 0)
    # Version 5, made by hand because uuid5 takes no bytes before Python 3.12.
    return str(uuid.UUID(bytes=hashlib.sha1(_SHARD_NAMESPACE.bytes + name).digest()[:16], version=5))


def number_in_name(name: str) -> int | None:
    """The position of a log entry, or the version of a shard's manifest. None for any other file."""
    match = re.fullmatch(r"([01]{64})\.(arrow|binpb)", name)
    return int(match[1][::-1], 2) if match else None


class MemWal:
    """The MemWAL that one version of a table names. The watermarks are that version's; the rest is read live."""

    def __init__(self, dataset: lance.LanceDataset, location: Location, details: dict[str, Any]) -> None:
        self.dataset, self.location, self.details = dataset, location, details
        self.files = location.files
        self.dir_id: str | None = details["dir_id"]
        self.root = f"_{self.dir_id}_mem_wal" if self.dir_id else "_mem_wal"

    @classmethod
    def of(cls, dataset: lance.LanceDataset, location: Location) -> "MemWal | None":
        details = dataset.mem_wal_index_details()
        return None if details is None else cls(dataset, location, details)

    @cached_property
    def schema(self) -> pa.Schema:
        return self.dataset.schema

    @cached_property
    def watermarks(self) -> dict[str, int]:
        """For each shard, the newest generation that this version of the base table holds."""
        for path in paths.manifests(self.dataset.version):
            if file := self.files.read(path):
                return manifests.watermarks(file)
        raise Malformed(f"the manifest of version {self.dataset.version} is missing")

    def shards(self) -> list[str]:
        return sorted(filter(_SHARD_FOLDER.fullmatch, self.files.names(self.root)))

    def manifest(self, shard: str) -> Manifest:
        message = self._newest_manifest(shard)
        if message is None:
            return Manifest()
        generations = (Generation(each.number, each.folder, each.bytes, each.rows) for each in message.generations)
        manifest = Manifest(
            version=message.version,
            writer_epoch=message.writer_epoch,
            replay_after=message.replay_after,
            last_seen=message.last_seen,
            current_generation=message.current_generation,
            is_active=not message.status,
            generations=tuple(sorted(generations, key=lambda generation: generation.number)),
        )
        if not all(_GENERATION_FOLDER.fullmatch(generation.folder) for generation in manifest.generations):
            raise Malformed(f"the manifest of shard {shard} names a folder that is not a generation's")
        return manifest

    def _manifest_path(self, shard: str, version: int) -> str:
        return f"{self.root}/{shard}/manifest/{paths.reversed_bits(version, 64)}.binpb"

    def manifest_facts(self, shard: str, version: int) -> FileFacts | None:
        return self.files.facts(self._manifest_path(shard, version))

    def _newest_manifest(self, shard: str) -> Any:
        is_used = bool(self.files.facts(self._entry_path(shard, 1)))  # checked first: a manifest precedes any entry
        version = 0
        with suppress(ValueError, KeyError, TypeError):  # it is only a hint
            version = int(
                json.loads(self.files.read(f"{self.root}/{shard}/manifest/version_hint.json") or "")["version"]
            )
        while self.files.facts(self._manifest_path(shard, version + 1)):
            version += 1
        if not version and not is_used:
            return None
        message = parse(_ShardManifest, self.files.read(self._manifest_path(shard, version)) or b"")
        if not version or message.version != version or not message.current_generation:
            raise Malformed(f"the manifest of shard {shard} is missing or damaged")
        return message

    def _amend_manifest(self, shard: str, amend: Callable[[Any], None]) -> None:
        """Updates the manifest as Lance does: the next version is created only if absent, so no update is lost."""
        while (message := self._newest_manifest(shard)) is not None:
            before = message.SerializeToString()
            amend(message)
            if message.SerializeToString() == before:
                return
            message.version += 1
            if self.files.create(self._manifest_path(shard, message.version), message.SerializeToString()):
                return

    def pending(self, shard: str, manifest: Manifest) -> list[Generation]:
        """The generations that are sealed and not yet in the base table, oldest first."""
        return [each for each in manifest.generations if each.number > self.watermarks.get(shard, 0)]

    def sealed_at(self, shard: str, generation: Generation) -> float:
        facts = self.files.facts(f"{self.root}/{shard}/{generation.folder}/{paths.manifest(1)}")
        if facts is None:
            raise Malformed(f"generation {generation.number} of shard {shard} is missing")
        return facts.written_at

    def read_generation(self, shard: str, generation: Generation) -> pa.Table:
        return (self.location / f"{self.root}/{shard}/{generation.folder}").dataset().to_table()

    def _entry_path(self, shard: str, position: int) -> str:
        return f"{self.root}/{shard}/wal/{paths.reversed_bits(position, 64)}.arrow"

    def entry_facts(self, shard: str, position: int) -> FileFacts | None:
        return self.files.facts(self._entry_path(shard, position))

    def entries(self, shard: str, after: int) -> Iterator[tuple[int, pa.Table]]:
        """Yields each log entry past ``after``, with its position. A writer's fence is an entry with no rows."""
        while (data := self.files.read(self._entry_path(shard, after := after + 1))) is not None:
            yield after, pa.ipc.open_stream(data).read_all()

    def tail(self, shard: str, manifest: Manifest) -> Iterator[tuple[int, pa.Table]]:
        """The entries that no generation covers yet."""
        position = manifest.replay_after
        for position, rows in self.entries(shard, manifest.replay_after):
            yield position, rows
        if position < manifest.last_seen:
            raise Malformed(f"entry {position + 1} of the log of shard {shard} is missing")

    def has_tail(self, shard: str, manifest: Manifest) -> bool:
        return any(rows.num_rows for _, rows in self.tail(shard, manifest))

    def number_generations_after(self, shard: str, number: int) -> None:
        """Make the shard's next generation follow this one. No writer may be open on it."""
        self._raise_to(shard, "current_generation", number + 1)

    def fence(self, shard: str, epoch: int) -> None:
        """Keep a writer of this epoch from sealing the shard."""
        self._raise_to(shard, "writer_epoch", epoch + 1)

    def _raise_to(self, shard: str, field: str, least: int) -> None:
        self._amend_manifest(shard, lambda message: setattr(message, field, max(getattr(message, field), least)))

    def delete_generations(self, shard: str, through: int) -> None:
        """Deletes generations up to ``through``, and folders left by interrupted seals. They leave the manifest first,
        because LanceDB opens whatever it lists."""

        def trim(message: Any) -> None:
            for generation in [each for each in message.generations if each.number <= through]:
                message.generations.remove(generation)

        self._amend_manifest(shard, trim)
        for name in self.files.names(f"{self.root}/{shard}"):
            if (match := _GENERATION_FOLDER.fullmatch(name)) and int(match[1]) <= through:
                self.files.delete_folder(f"{self.root}/{shard}/{name}")

    def delete_entries(self, shard: str, through: int) -> None:
        """Deletes log entries up to ``through``, but not fences, which stop an ousted writer acknowledging rows.

        The oldest go first, so whatever a crash leaves is found again by walking back from ``through``.
        """
        found = []
        while through and (facts := self.entry_facts(shard, through)):
            path = self._entry_path(shard, through)
            if facts.size > _LARGEST_SENTINEL or b"fence_sentinel" not in self._entry_metadata(path):
                found.append(path)
            through -= 1
        self.files.delete(*reversed(found))

    def _entry_metadata(self, path: str) -> dict[bytes, bytes]:
        data = self.files.read(path)
        return (data and pa.ipc.open_stream(data).schema.metadata) or {}
