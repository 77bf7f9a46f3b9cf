"""Carries a plan out. New files are written first. Then each manifest is replaced or deleted, one whole file at a time,
so every version that is there can be read at every moment. The old files go last, in ``sweeping``.

A version that stays keeps its number, and its rows their addresses. So tags, branches, clones and loaders go on.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lance

from lancegate.core.errors import ConcurrentModification
from lancegate.core.processes import fences
from lancegate.core.protobuf import parse
from lancegate.core.versions import ERASURE, Point
from lancegate.engine.erasure import reindexing
from lancegate.engine.erasure.plans import Plan, Rewrite
from lancegate.engine.erasure.values import Values
from lancegate.engine.failures import translated
from lancegate.engine.format import blanking, paths, replacing, stored_manifests, strays
from lancegate.engine.format.histories import Fragment, Line, Version
from lancegate.engine.writes import transactions


@dataclass
class Journal:
    """What an erasure has set out to do in one family, as JSON. It is saved before any version changes."""

    rows: dict[str, list[int]] = field(default_factory=dict)  # offsets, by the key of a piece
    files: dict[str, str] = field(default_factory=dict)  # each new data file's entry, by a digest of what it holds
    blanked: dict[str, list[int]] = field(default_factory=dict)  # offsets, by the name of a new data file
    clean_indexes: list[str] = field(default_factory=list)
    obsolete: list[str] = field(default_factory=list)  # files to delete once no version names them
    managed: list[str] = field(default_factory=list)  # files of managed blobs that held an erased blob
    heads: dict[str, list[int]] = field(default_factory=dict)  # by line: the head's version number and rows lost


class Rewriter:
    def __init__(self, journal: Journal, values: Values, spool_folder: Path, on_progress: Callable[[], None]) -> None:
        self._journal, self._values, self._spool_folder, self._on_progress = journal, values, spool_folder, on_progress
        self._described: dict[str, Any] = {}  # by the id of an old segment
        self._built: dict[str, tuple[Any, Line]] = {}  # by a digest of what it covers
        self._entries: dict[str, Any] = {}  # by the name of the old data file
        self._fragments: dict[Fragment, bytes] = {}
        self._indexes: dict[Version, list[Any]] = {}
        self.drafts: set[str] = set()  # new files, until a version names them
        self.dropped_indexes: list[tuple[Version, str]] = []

    def write_files(self, plan: Plan) -> None:
        """Writes the plan's new data files, deletion files and indexes, reusing any that an earlier plan wrote."""
        self._entries = {name: self._data_file(plan, name, each) for name, each in plan.rewrites.items()}
        self._fragments = {
            each: self._fragment(plan, each, at) for each, at in plan.fragments.items() if plan.changes(each)
        }
        self.dropped_indexes = []
        # An erasure in a clone of the table may have deleted these indexes as strays.
        self._built = {key: each for key, each in self._built.items() if each[0] is None or _has_index(*each)}
        # Stale indexes are built again only for versions that must stay. Others reuse one built for the same rows.
        in_order = sorted(plan.kept, key=lambda version: not version.must_stay)
        self._indexes = {version: self._reindexed(plan, version) for version in in_order if plan.stale_in(version)}

    def _data_file(self, plan: Plan, name: str, rewrite: Rewrite) -> Any:
        if not rewrite.blank:  # no version reads any of its columns
            return stored_manifests.DataFile()
        places = list(dict.fromkeys(plan.place_of(*use) for use in rewrite.uses))
        fields = {number for version, file in rewrite.uses for number in version.field_ids & set(file.fields)}
        key = _digest(name, sorted(fields), sorted((column, sorted(each)) for column, each in rewrite.blank.items()))
        entry = parse(stored_manifests.DataFile, bytes.fromhex(self._journal.files.get(key, "")))
        if not (entry.path and all(place.files.facts(paths.data_file(entry.path)) for place in places)):
            entry = blanking.rewrite(
                rewrite.uses, rewrite.rows, rewrite.blank, places, self._spool_folder, self._on_progress
            )
            self._journal.files[key] = entry.SerializeToString().hex()
            self._journal.blanked[entry.path] = sorted(set().union(*rewrite.blank.values()))
            self.drafts |= {strays.data_unit(place.files.uri(paths.data_file(entry.path))) for place in places}
        return entry

    def _fragment(self, plan: Plan, fragment: Fragment, version: Version) -> bytes:
        files = []
        for old in fragment.message.files:
            entry = self._entries.get(old.path)
            files.append(
                old if entry is None else blanking.entry_for(old, entry, is_moved=plan.is_foreign(version, old))
            )
        return replacing.fragment_with(fragment, files, plan.losing.get(fragment, ()), version.line)

    def _stored(self, version: Version) -> list[bytes]:
        return [self._fragments.get(each, each.stored) for each in version.fragments]

    def _reindexed(self, plan: Plan, version: Version) -> list[Any]:
        stale, stored = plan.stale_in(version), self._stored(version)
        indexes = [each for each in version.manifest.indexes if each.name not in stale]
        parts = (parse(stored_manifests.Fragment, each) for each in stored)
        covered = [(each.id, [file.path for file in each.files], each.deletion_file.id, each.row_ids) for each in parts]
        for name in stale:
            old = next(each for each in version.manifest.indexes if each.name == name)
            key = _digest(old_id := stored_manifests.index_id(old), covered)
            if key not in self._built and version.must_stay:
                if old_id not in self._described:
                    self._described[old_id] = reindexing.describe(version)[name]
                built = reindexing.build(version, stored, self._described[old_id], self._on_progress)
                self._built[key] = built, version.line
            index, line = self._built.get(key, (None, version.line))
            if index is not None:
                indexes.append(self._brought(index, line, version))
            elif version.must_stay:
                self.dropped_indexes.append((version, name))
        return indexes

    def _brought(self, index: Any, line: Line, version: Version) -> Any:
        """Returns this version's entry for an index built for the same rows. Files on another line are copied here."""
        folder, own = paths.index_folder(stored_manifests.index_id(index)), version.line.root.files
        if line.root != version.line.root and not _has_index(index, version.line):
            for path, _ in line.root.files.walk(folder):
                own.copy(line.root.files.uri(f"{folder}/{path}"), f"{folder}/{path}")
        self.drafts |= {own.uri(folder), line.root.files.uri(folder)}
        index = stored_manifests.copy_of(index)
        index.dataset_version = version.number
        return index

    def is_needed(self, plan: Plan) -> bool:
        return bool(plan.removed or plan.touched or plan.stale_indexes or any(map(self._is_quoting, plan.kept)))

    def _is_quoting(self, version: Version) -> bool:
        return stored_manifests.without_quotes(version.transaction, self._values.scrub) != version.transaction

    def note(self, plan: Plan) -> None:
        """Bring the journal up to date, for it to be saved."""
        journal = self._journal
        for piece, offsets in plan.rows.items():
            journal.rows[piece.key] = sorted(offsets)
        built = {stored_manifests.index_id(index) for index, _ in self._built.values() if index is not None}
        journal.clean_indexes = sorted(plan.clean_indexes | built)
        going = strays.named_by(plan.removed) - strays.named_by(plan.kept)
        going |= {strays.data_unit(at.uri_of(file)) for each in plan.rewrites.values() for at, file in each.uses}
        for version, indexes in self._indexes.items():
            going |= {strays.index_unit(version, each) for each in version.manifest.indexes if each not in indexes}
        journal.obsolete = sorted({*journal.obsolete, *going, *self.drafts})
        for version in plan.kept:
            if (
                version.is_head
                and version.line.member.is_live
                and (version in plan.touched or version in self._indexes)
            ):
                journal.obsolete.append(f"{version.line.root.uri}/{version.transaction_path}")
                number, lost = journal.heads.get(version.line.root.uri, (0, 0))
                journal.heads[version.line.root.uri] = [
                    version.number,
                    plan.lost[version] + lost * (number == version.number),
                ]

    def replace_manifests(self, plan: Plan, erasure_id: str) -> None:
        """Replaces or deletes manifests, oldest first, so that after a crash the newest still leads to the rest."""
        for version in plan.history.versions:
            self._on_progress()
            fences.check()
            if version in plan.removed:
                version.line.root.files.delete(version.path)
            elif version in plan.touched or version in self._indexes or self._is_quoting(version):
                mark = f"{erasure_id} {Point(version.line.branch, version.number)}"
                replacing.replace_manifest(
                    version,
                    self._stored(version),
                    self._indexes.get(version, version.manifest.indexes),
                    stored_manifests.without_quotes(version.transaction, self._values.scrub),
                    tag_metadata={ERASURE: mark} if plan.lost[version] else {},
                )

    def renew_heads(self, plan: Plan, erasure_id: str, author: str) -> None:
        """Commits a new version on each changed line, so other programs notice and cannot commit its old fragments.

        The previous head is then deleted, if it held an erased row and is not needed.
        """
        for line in plan.history.lines:
            number, lost = self._journal.heads.get(line.root.uri, (0, 0))
            if (version := next((each for each in line.versions if each.number == number), None)) is None:
                continue
            if version.is_head:
                self._commit(version, erasure_id, author)
            if lost and not version.is_needed:
                line.root.files.delete(version.path)
        self._journal.heads.clear()

    def _commit(self, head: Version, erasure_id: str, author: str) -> None:
        with translated():
            dataset = head.line.member.location.dataset().checkout_version((head.line.branch, head.number))
            fragments = [each.metadata for each in dataset.get_fragments()]
        new = [each for each in fragments if any(str(file.path) in self._journal.blanked for file in each.files)]
        operation = lance.LanceOperation.Delete(new, [], predicate="")
        with suppress(ConcurrentModification):  # the next search finds any rows that the other commit brought back
            transactions.commit(
                dataset, lance.Transaction(head.number, operation, transaction_properties={ERASURE: erasure_id}), author
            )


def _has_index(index: Any, line: Line) -> bool:
    return line.root.files.exists(paths.index_folder(stored_manifests.index_id(index)))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
