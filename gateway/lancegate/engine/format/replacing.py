"""Changes a past version in place, which Lance has no call for. Only an erasure does it."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
from lance.fragment import DeletionFile

from lancegate.engine.format import merge_files, paths, stored_manifests
from lancegate.engine.format.histories import Fragment, Line, Version
from lancegate.engine.format.stored_manifests import TOMBSTONE


def fragment_with(fragment: Fragment, files: Iterable[Any], losing: Collection[int], line: Line) -> bytes:
    """The fragment's message with these data files, and with a new deletion file if it is ``losing`` offsets."""
    message = stored_manifests.copy_of(fragment.message)
    message.ClearField("files")
    message.files.extend(each for each in files if set(each.fields) - {TOMBSTONE})
    if losing:
        offsets = np.union1d(fragment.dead, np.fromiter(losing, np.uint64)).astype(np.uint32)
        number = int(hashlib.sha256(offsets.tobytes()).hexdigest()[:15], 16)  # so that a second try makes the same file
        file = DeletionFile(0, number, "array", len(offsets))
        line.root.files.create(str(file.path(message.id)), merge_files.deletions(pa.array(offsets)))
        message.deletion_file.CopyFrom(stored_manifests.DeletionFile(id=number, rows=len(offsets)))
    return bytes(message.SerializeToString())


def replace_manifest(
    version: Version,
    fragments: Sequence[bytes],
    indexes: list[Any],
    transaction: bytes,
    tag_metadata: Mapping[str, str],
) -> None:
    """Replaces a version's manifest, its transaction file, and its tags, which record the manifest's size."""
    files, manifest = version.line.root.files, replace(version.manifest, indexes=indexes)
    if transaction != version.transaction and version.transaction_path and files.facts(version.transaction_path):
        files.replace(version.transaction_path, transaction)
    if manifest.transaction is not None:
        manifest.transaction = transaction
    content, now = manifest.file(fragments), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    for tag in version.tags:
        _mark_tag(version, tag, tag_metadata, len(content), now)
    files.replace(version.path, content)


def _mark_tag(version: Version, name: str, metadata: Mapping[str, str], manifest_size: int, now: str) -> None:
    """Edits the tag's file directly, because Lance cannot open a table in the trash that has branches."""
    files, path = version.line.member.location.files, paths.reference(paths.TAGS, name)
    tag = json.loads(files.read(path) or "{}")
    if (tag.get("branch"), tag.get("version")) == (version.line.branch, version.number):
        tag["manifestSize"] = manifest_size
        if metadata:
            tag |= {"metadata": {**(tag.get("metadata") or {}), **metadata}, "updatedAt": now}
        files.replace(path, json.dumps(tag, indent=2).encode())
