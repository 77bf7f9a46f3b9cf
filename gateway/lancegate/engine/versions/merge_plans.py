"""Works out which fragments main would hold after a branch is published. Nothing here writes.

It is a three-way merge. ``base`` is the last state of the branch that main has, ``head`` is the version to publish,
and a row is known by its place in a data file. Lance updates a row by deleting it and writing it anew, so each side
has only taken rows away and added fragments. The sides conflict over a row that both have taken away, unless one of
them merely moved it, as a compaction does.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
import pyarrow as pa
from lance.fragment import FragmentMetadata

from lancegate.core.arrow.columns import contains_blob, is_blob, primary_key
from lancegate.core.errors import Conflict
from lancegate.core.wording import so_many_rows
from lancegate.engine import fragments
from lancegate.engine.fragments import NO_ROWS, OFFSET_BITS, Numbers, is_among
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.versions import differences, fingerprints
from lancegate.engine.versions.differences import Effort, Identity, Part, Side
from lancegate.engine.versions.fingerprints import DIGEST, Digests
from lancegate.engine.writes.primary_keys import Key
from lancegate.engine.writes.unique_keys import NewKeys, RepeatedKey

_START_AGAIN = "Make a new branch from main and apply the change there."


class Form(Enum):
    """The kind of commit that can carry a plan."""

    UPDATE = auto()  # rows only
    PROJECT = auto()  # renames and drops columns, and changes no row
    MERGE = auto()  # anything but a rename. It cannot drop a fragment, so one is left with every row deleted
    OVERWRITE = auto()  # anything, but it takes no deletion file and drops the indexes


@dataclass
class Piece:
    """A fragment that main will hold."""

    source: Snapshot
    fragment: FragmentMetadata
    continues: FragmentMetadata | None = None  # the fragment of main whose id, row ids and index entries it keeps
    live: Numbers | None = None  # the offsets of its live rows, if they differ from those in ``source``

    @property
    def rows(self) -> int:
        return self.fragment.num_rows if self.live is None else len(self.live)

    def offsets(self) -> Numbers:
        return fragments.live_offsets(self.source, self.fragment) if self.live is None else self.live


@dataclass
class Plan:
    main: Snapshot
    head: Snapshot
    changes_schema: bool
    kept: list[Piece] = field(default_factory=list)  # main's fragments from the base
    mains_new: list[Piece] = field(default_factory=list)
    branchs_new: list[Piece] = field(default_factory=list)
    form: Form = Form.UPDATE
    keeps_row_ids: bool = False  # whether an updated row can keep its stable id with no risk of a duplicate

    @property
    def pieces(self) -> list[Piece]:
        return [piece for piece in (*self.kept, *self.mains_new, *self.branchs_new) if piece.rows]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def removed(self) -> list[FragmentMetadata]:
        staying = {piece.continues.id for piece in self.pieces if piece.continues}
        return [fragment for fragment in fragments.of(self.main) if fragment.id not in staying]

    @property
    def changed(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.source is not self.main or piece.live is not None]

    @property
    def is_empty(self) -> bool:
        return not (self.changes_schema or self.changed or self.removed)


def plan(base: Snapshot, main: Snapshot, head: Snapshot, folder: str) -> Plan:
    """Raises ``Conflict`` for whatever cannot be shown to be safe."""
    if _same_schema(base, head) and _state(base) == _state(head):
        return Plan(main, head, False, kept=[Piece(main, each, each) for each in fragments.of(main)])
    changes_schema = _check_schemas(base, main, head)
    is_descendant = base.branch is None  # so the branch can have brought back no row that the base lacks
    if _structure(base) != _structure(head) and _state(base) != _state(main):
        columns = main.schema.names
        if differences.compare(Side(base, columns), Side(main, columns), Identity(), Effort(), folder).total:
            raise Conflict(f"The branch changed the schema, and the rows of main have changed too. {_START_AGAIN}")
        _refuse_nested_blobs(main)
        # Main was only compacted, so nothing is lost if the branch's fragments replace its own.
        base, is_descendant = main, False
    result = Plan(main, head, changes_schema)
    contested = _merge_fragments(result, base, is_descendant=is_descendant)
    if len(contested):
        _resolve_contested(result, base, contested)
    else:
        _continue_rewritten(result, is_descendant=is_descendant)
        result.keeps_row_ids = is_descendant or not result.mains_new
    if (key := primary_key(main.schema)) and (count := keys_on_both_sides(result, key)):
        raise Conflict(f"Main and the branch have both written {so_many_rows(count)} with the same primary key.")
    _refuse_new_repeats(result, base, folder)
    if changes_schema:
        result.form = _form_of_schema_change(result)
    return result


def _refuse_new_repeats(result: Plan, base: Snapshot, folder: str) -> None:
    """Raises if the branch adds duplicate keys, as another program's writes may. Those already on main do not count."""
    head, written = result.head, [piece.fragment.id for piece in result.branchs_new]
    with NewKeys(head.schema, folder) as new:
        if not (new.key and written):
            return
        for piece in new.key.read(head.dataset, fragments=list(map(head.dataset.get_fragment, written))):
            new.add(piece.drop_columns(ADDRESS))
        try:
            new.check(head, lambda found: pa.array(np.isin(np.asarray(found) >> np.uint64(OFFSET_BITS), written)))
        except RepeatedKey:
            old = Key(base.schema)
            if new.key.count_repeats(head.dataset) > (old.count_repeats(base.dataset) if old else 0):
                raise


def _files(fragment: FragmentMetadata) -> Hashable:
    return frozenset(fragments.places(fragment).items()) or fragment.id, fragments.overlays(fragment)


def _state(snapshot: Snapshot) -> set[Hashable]:
    return {(_files(each), fragments.deletions(each)) for each in fragments.of(snapshot)}


def _structure(snapshot: Snapshot) -> Hashable:
    """All of a schema that gives stored values their meaning."""
    fields = fragments.nested_fields(snapshot.dataset.lance_schema.fields())
    columns = tuple((each.name, each.type, each.nullable, is_blob(each)) for each in snapshot.schema)
    return tuple(each.id() for each in fields), columns, tuple(primary_key(snapshot.schema))


def _same_schema(one: Snapshot, other: Snapshot) -> bool:
    return _structure(one) == _structure(other) and one.schema.equals(other.schema, check_metadata=True)


def _check_schemas(base: Snapshot, main: Snapshot, head: Snapshot) -> bool:
    """Whether main is to take the branch's schema."""
    formats = [(each.dataset.data_storage_version, each.dataset.has_stable_row_ids) for each in (main, head)]
    if formats[0] != formats[1]:
        raise Conflict("Main and the branch no longer have the same storage format, so their files cannot be mixed.")
    if _structure(base) != _structure(main):
        raise Conflict(f"The schema of main has changed, and the branch was written for the old one. {_START_AGAIN}")
    if _same_schema(base, head) or _same_schema(main, head):
        return False
    if not _same_schema(base, main):
        raise Conflict(f"Main and the branch have both changed the schema or its metadata. {_START_AGAIN}")
    if main.dataset.mem_wal_index_details() is not None:
        raise Conflict("The branch changed the schema, which is fixed while main takes LSM writes. Turn those off.")
    return True


def _form_of_schema_change(result: Plan) -> Form:
    """Chooses among Lance's three commits that change a schema. Raises ``Conflict`` if none can carry the plan."""
    old, new = fragments.fields_by_id(result.main), fragments.fields_by_id(result.head)
    both = sorted(old.keys() & new.keys())
    renamed = [old[number].name for number in both if old[number].name != new[number].name]
    retyped = [old[number].name for number in both if _outer_type(old[number]) != _outer_type(new[number])]

    def is_as_on_main(piece: Piece) -> bool:
        if piece.continues is None or piece.live is not None:
            return False
        ours, theirs = fragments.places(piece.continues), fragments.places(piece.fragment)
        same_rows = fragments.deletions(piece.fragment) == fragments.deletions(piece.continues)
        return same_rows and all(ours.get(number) == theirs.get(number) for number in new)

    if new.keys() <= old.keys() and not (retyped or result.removed) and all(map(is_as_on_main, result.changed)):
        return Form.PROJECT
    if not (renamed or retyped):
        return Form.MERGE
    if retyped or not any(piece.continues for piece in result.pieces):
        if any(piece.continues or piece.rows != piece.fragment.physical_rows for piece in result.pieces):
            raise Conflict(
                "The branch replaced the columns and then deleted or updated rows. Compact the branch first."
            )
        if indexes := [repr(index.name) for index in result.main.dataset.describe_indices()]:
            raise Conflict(
                f"The branch replaced the columns, so main would lose {', '.join(indexes)}. Drop that first."
            )
        return Form.OVERWRITE
    raise Conflict(
        f"The branch renamed or replaced the column {renamed[0]!r} and also wrote data, which Lance cannot commit as "
        "one version. Publish the branch's versions in steps, with the rename or the drop in a step of its own."
    )


def _outer_type(column: pa.Field) -> object:
    """The column's type without its child fields, which have ids of their own and are compared separately."""
    return (column.type.id, getattr(column.type, "list_size", None)) if column.type.num_fields else column.type


def _merge_fragments(result: Plan, base: Snapshot, *, is_descendant: bool) -> Numbers:
    """Fill in the plan, and give the addresses in ``base`` of the rows that both sides have taken away."""
    main, head = result.main, result.head
    mains, heads = ({_files(each): each for each in fragments.of(side)} for side in (main, head))
    contested, again = [NO_ROWS], []
    for old in fragments.of(base):
        ours, theirs = mains.pop(_files(old), None), heads.pop(_files(old), None)
        if theirs is not None and fragments.deletions(theirs) == fragments.deletions(old):
            result.kept += [Piece(main, ours, ours)] if ours is not None else []
        elif ours is not None and fragments.deletions(ours) == fragments.deletions(old):
            if theirs is not None and (is_descendant or not _revives(result, ours, theirs)):
                result.kept.append(Piece(head, theirs, ours))
            elif theirs is not None:
                again.append(theirs)
        else:
            was, on_main, on_branch = map(fragments.live_offsets, (base, main, head), (old, ours, theirs))
            if len(fragments.without(np.concatenate([on_main, on_branch]), was)):
                raise Conflict(f"One side restored deleted rows beside rows that the other changed. {_START_AGAIN}")
            contested.append(_addresses(old, fragments.without(fragments.without(was, on_main), on_branch)))
            if ours is not None:
                result.kept.append(Piece(main, ours, ours, on_main[np.isin(on_main, on_branch)]))
    result.mains_new = [Piece(main, each, each) for each in mains.values()]
    result.branchs_new = [Piece(head, each) for each in (*again, *heads.values())]
    on_main_too = {path for each in mains.values() for path in fragments.paths(each)}
    if any(fragments.paths(each) & on_main_too for each in heads.values()):
        raise Conflict(f"Main and the branch have both rewritten or brought back the same data files. {_START_AGAIN}")
    if any(piece.fragment.overlays for piece in result.branchs_new):
        raise Conflict("The branch has overlay files, which cannot be published. Compact the branch first.")
    return np.concatenate(contested)


def _addresses(fragment: FragmentMetadata, offsets: Numbers) -> Numbers:
    return offsets | np.uint64(fragment.id << OFFSET_BITS)


def _revives(result: Plan, ours: FragmentMetadata, theirs: FragmentMetadata) -> bool:
    """Whether the branch has a row that main deleted. Main's indexes may lack it, so it needs a new fragment."""
    if fragments.deletions(ours) in (None, fragments.deletions(theirs)):
        return False
    on_main, on_branch = fragments.live_offsets(result.main, ours), fragments.live_offsets(result.head, theirs)
    return bool(len(fragments.without(on_branch, on_main)))


def _continue_rewritten(result: Plan, *, is_descendant: bool) -> None:
    """A fragment to which the branch added a column, or in which it rewrote one, is still the same fragment."""
    removed = {path: each for each in result.removed if not each.overlays for path in fragments.paths(each)}
    for piece in result.branchs_new:
        ours = next((removed[path] for path in fragments.paths(piece.fragment) if path in removed), None)
        if ours is not None and (is_descendant or not _revives(result, ours, piece.fragment)):
            piece.continues = ours


def _refuse_nested_blobs(main: Snapshot) -> None:
    if any(contains_blob(column) and not is_blob(column) for column in main.schema):
        raise Conflict(f"Rows were moved or changed on both sides, and nested blobs cannot be compared. {_START_AGAIN}")


def _resolve_contested(result: Plan, base: Snapshot, contested: Numbers) -> None:
    """Where one side still has a contested row unchanged, drop that copy, so that the other side's change stands."""
    _refuse_nested_blobs(base)
    columns, olds = base.schema.names, fragments.of(base)
    ids = set((contested >> np.uint64(OFFSET_BITS)).tolist())
    holding = [each for each in olds if each.id in ids]
    sizes = differences.blob_sizes(Side(base, columns), [Part(each) for each in holding])
    contested, wanted = _digests(Side(base, columns), holding, sizes, addresses=contested)
    for side, pieces in ((result.head, result.branchs_new), (result.main, result.mains_new)):
        if not len(contested):
            return
        # A copy may instead be of an equal row that only this side took away. Such rows are matched first.
        present = {_files(each): each for each in fragments.of(side)}
        touched, gone = [], [NO_ROWS]
        for old in olds:
            now = present.get(_files(old))
            if now is None or fragments.deletions(now) != fragments.deletions(old):
                touched.append(old)
                missing = fragments.without(fragments.live_offsets(base, old), fragments.live_offsets(side, now))
                gone.append(_addresses(old, missing))
        others = fragments.without(np.concatenate(gone), contested)
        _, rivals = _digests(Side(base, columns), touched if len(others) else [], sizes, addresses=others, among=wanted)
        places, copies = _digests(Side(side, columns), [piece.fragment for piece in pieces], sizes, among=wanted)
        found, twins = fingerprints.pair(np.concatenate([rivals, wanted]), copies)
        found, copy = found[found >= len(rivals)] - len(rivals), places[twins[found >= len(rivals)]]
        for piece in pieces:
            if len(own := copy[copy >> np.uint64(OFFSET_BITS) == piece.fragment.id]):
                piece.live = fragments.without(piece.offsets(), fragments.offsets_of(own))
        contested, wanted = np.delete(contested, found), np.delete(wanted, found)
    if len(contested):
        raise Conflict(
            f"Main and the branch have both changed or deleted {so_many_rows(len(contested))}. {_START_AGAIN}"
        )


def _digests(
    side: Side,
    some: Iterable[FragmentMetadata],
    sizes: differences.BlobSizes,
    *,
    addresses: Numbers | None = None,
    among: Digests | None = None,
) -> tuple[Numbers, Digests]:
    """The addresses and digests of these fragments' rows: only those at ``addresses``, and ``among`` some digests."""
    addresses = None if addresses is None else np.sort(addresses)
    among = None if among is None else np.sort(among)
    places, digests = [NO_ROWS], [np.empty(0, DIGEST)]
    for batch in differences.read(side, [Part(each) for each in some], side.columns):
        if addresses is not None:
            batch = batch.filter(is_among(np.asarray(batch[ADDRESS]), addresses))
        found = fingerprints.digests(differences.comparable(side, None, batch, sizes, Effort()), len(batch))
        keep = slice(None) if among is None else is_among(found, among)
        places.append(np.asarray(batch[ADDRESS])[keep])
        digests.append(found[keep])
    return np.concatenate(places), np.concatenate(digests)


def keys_on_both_sides(result: Plan, key: Sequence[str]) -> int:
    """How many of the rows that the branch wrote have the key of a row that main wrote meanwhile."""

    def keys(side: Snapshot, pieces: list[Piece]) -> Digests:
        live = np.concatenate([_addresses(piece.fragment, piece.offsets()) for piece in pieces])
        return _digests(Side(side, key), [piece.fragment for piece in pieces], [set()] * len(key), addresses=live)[1]

    if not (result.mains_new and result.branchs_new):
        return 0
    ours = np.sort(keys(result.main, result.mains_new))
    return int(is_among(keys(result.head, result.branchs_new), ours).sum())
