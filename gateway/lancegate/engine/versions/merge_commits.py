"""Carries out a merge plan: gives main its own name for each file of the branch that it needs, then commits once."""

import copy
from collections.abc import Mapping
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance import LanceOperation
from lance.fragment import DeletionFile, FragmentMetadata, RowIdSequence

from lancegate.core.arrow.columns import contains_blob
from lancegate.core.errors import ConcurrentModification, Conflict, on_failure
from lancegate.core.processes import fences
from lancegate.engine import fragments
from lancegate.engine.failures import translated
from lancegate.engine.format.merge_files import BranchFiles
from lancegate.engine.fragments import Numbers
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.versions import differences
from lancegate.engine.versions.merge_plans import Form, Piece, Plan
from lancegate.engine.writes import transactions


def commit(plan: Plan, fork: Snapshot, properties: Mapping[str, str]) -> int:
    """Returns main's new version. If it raises and main has not moved, the files that were added are gone again."""
    dataset, files = plan.main.own_dataset(), BranchFiles(plan.main, plan.head)
    with on_failure(files.remove):
        with translated(Conflict):
            operation = _Builder(plan, fork, files).operation()
        if dataset.latest_version != plan.main.version:
            raise ConcurrentModification("Another program wrote to main during the publish. Try again.")
        fences.check()
    transaction = lance.Transaction(plan.main.version, operation, transaction_properties=dict(properties))
    try:
        options, author = plan.main.location.storage_options, properties[transactions.AUTHOR]
        return transactions.commit(dataset, transaction, author, fault=Conflict, max_retries=0, storage_options=options)
    except Conflict as error:
        if dataset.latest_version != plan.main.version:
            raise ConcurrentModification("Another program wrote to main during the publish. Try again.") from error
        files.remove()
        raise Conflict(f"Lance cannot commit the branch's changes to main as one version: {error.message}") from error


class _Builder:
    def __init__(self, plan: Plan, fork: Snapshot, files: BranchFiles) -> None:
        self._plan, self._main, self._head, self._files = plan, plan.main, plan.head, files
        self._next_id = fragments.next_fragment_id(plan.main)
        keeps_row_ids = plan.keeps_row_ids and plan.form is Form.UPDATE  # only an Update commit accepts row ids
        self._row_ids_below = fragments.next_row_id(fork) if keeps_row_ids else 0

    def operation(self) -> LanceOperation.BaseOperation:
        changed, removed, schema = self._plan.changed, self._plan.removed, self._head.dataset.lance_schema
        if self._plan.form is Form.PROJECT:
            return LanceOperation.Project(schema)
        self._bring_managed_blobs([piece for piece in changed if piece.source is self._head])
        updated = [(piece.continues, self._fragment(piece)) for piece in changed if piece.continues]
        new = [self._fragment(piece) for piece in changed if not piece.continues]
        if self._plan.form is Form.OVERWRITE:
            return LanceOperation.Overwrite(schema, new)
        if self._plan.form is Form.MERGE:
            by_id = {each.id: each for each in fragments.of(self._main)}
            by_id |= {each.id: each for each in (*(after for _, after in updated), *map(self._emptied, removed), *new)}
            return LanceOperation.Merge(list(by_id.values()), schema)
        rewritten = set()
        for before, after in updated:
            rewritten |= {field for field, _ in fragments.places(before).items() ^ fragments.places(after).items()}
        return LanceOperation.Update(
            removed_fragment_ids=[each.id for each in removed],
            updated_fragments=[after for _, after in updated],
            new_fragments=new,
            fields_modified=sorted(rewritten),
        )

    def _fragment(self, piece: Piece) -> FragmentMetadata:
        source = piece.fragment
        if piece.continues:
            result = copy.copy(piece.continues)
        else:
            result = FragmentMetadata(self._next_id, [], source.physical_rows, row_id_meta=self._row_ids(source))
            self._next_id += 1
        if piece.source is self._head:
            result.files = [self._files.data_file(file) for file in source.files]
        result.deletion_file = self._deletion_file(piece, result.id)
        return result

    def _row_ids(self, fragment: FragmentMetadata) -> Any:
        """Leading rows that are older than the fork keep their ids. Lance gives the others new ones, since main has
        its own use for the ids that the branch gave out."""
        if fragment.row_id_meta is None or not self._row_ids_below:
            return None
        ids = RowIdSequence.from_inline_metadata(fragment.row_id_meta).to_pyarrow()
        newer = np.flatnonzero(np.asarray(ids) >= self._row_ids_below)
        count = int(newer[0]) if len(newer) else len(ids)
        return RowIdSequence(ids[:count]).to_inline_metadata() if count else None

    def _deletion_file(self, piece: Piece, fragment_id: int) -> DeletionFile | None:
        if piece.live is None:
            if piece.fragment.deletion_file is None:
                return None
            if piece.continues and fragments.deletions(piece.continues) == fragments.deletions(piece.fragment):
                return piece.continues.deletion_file
            if linked := self._files.deletion_file(piece.fragment, fragment_id):
                return linked
        everything = np.arange(piece.fragment.physical_rows, dtype=np.uint64)
        return self._new_deletion_file(fragment_id, fragments.without(everything, piece.offsets()))

    def _new_deletion_file(self, fragment_id: int, offsets: Numbers) -> DeletionFile | None:
        if not len(offsets):
            return None
        return self._files.write_deletions(fragment_id, self._main.version, pa.array(offsets.astype(np.uint32)))

    def _emptied(self, fragment: FragmentMetadata) -> FragmentMetadata:
        """The fragment with every row deleted, which the next compaction takes away."""
        result = copy.copy(fragment)
        result.deletion_file = self._new_deletion_file(fragment.id, np.arange(fragment.physical_rows, dtype=np.uint64))
        # Even with no rows, it must have a file, and one for each column that is new and allows no null or was cast.
        columns_left = fragments.fields_by_id(self._head).keys()
        result.files = [file for file in fragment.files if columns_left & set(file.fields)]
        stored = fragments.places(result).keys()
        columns = self._head.dataset.lance_schema.fields()
        absent = [each for each in columns if not stored & {part.id() for part in fragments.nested_fields([each])}]
        missing = [self._head.schema.field(each.name()) for each in absent]
        needed = [column for column in missing if not column.nullable or column.name in self._main.schema.names]
        if needed or not result.files:
            result.files.append(self._files.filler(pa.schema(needed or missing[:1]), fragment.physical_rows))
        return result

    def _bring_managed_blobs(self, pieces: list[Piece]) -> None:
        """Links these pieces' managed blobs, found by their descriptors. Other kinds come with their data files."""
        schema = self._head.schema
        own = [each.fragment for each in pieces if any(file.base_id is None for file in each.fragment.files)]
        columns = [column.name for column in schema if contains_blob(column)]
        parts = [differences.Part(fragment) for fragment in own] if columns else []
        for batch in differences.read(differences.Side(self._head, columns), parts, columns):
            for name in columns:
                self._files.bring_blobs(schema.field(name), batch[name])
