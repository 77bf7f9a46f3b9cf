"""Follows each matching row back through the versions, so that the values which it had before go with it.

Never forwards: a row that has since been changed so that it no longer matches stays, with all but its matching states.
A row is known by marks: its primary key, its stable id, and its offset among pieces that share a file.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancegate.engine import fragments
from lancegate.engine.erasure.searching import Rows, Search
from lancegate.engine.format import stored_manifests
from lancegate.engine.format.histories import Fragment, History, Piece, Version
from lancegate.engine.reads import keys

Marks = set[Hashable]
Place = tuple[Piece, int]


@dataclass
class Followed:
    rows: Rows = field(default_factory=lambda: defaultdict(set))
    outdated: set[Place] = field(default_factory=set)  # the erased states whose row survives in a later state
    marks: dict[Piece, dict[int, Marks]] = field(default_factory=lambda: defaultdict(dict))


class Follower:
    def __init__(self, history: History, search: Search, matches: Rows) -> None:
        self._history, self._search, self._matches = history, search, matches
        self._found = Followed()
        self._marks = self._found.marks
        self._groups = _groups(history)
        self._repeated: Marks = set()  # keys that several rows of one version have

    def run(self) -> Followed:
        for piece, offsets in self._matches.items():
            self._relate(piece, offsets)
        self._identify()
        carried: dict[Version, tuple[Marks, Marks]] = {}
        gone: Marks = set()
        last_state = None
        for version in reversed(self._history.versions):
            going, staying = carried.pop(version, (set(), set()))
            state = version.line, [each for each in version.fragments if each.piece in self._marks], len(going)
            if state != last_state:
                rows, last_state = self._decide(state[1], going, staying), state
                gone |= going
            self._step_back(version, rows, going)
            if version.parent in carried:
                carried[version.parent][0].update(going)
                carried[version.parent][1].update(staying)
            elif version.parent:
                carried[version.parent] = going, staying
        for piece, marks in self._marks.items():
            dead = self._history.never_live(piece, {offset for offset in marks if marks[offset] & gone})
            self._found.rows[piece] |= {at for at, row in self._search.rows(piece, dead).items() if not row.is_blank}
        return self._found

    def _relate(self, piece: Piece, offsets: set[int]) -> None:
        for other in (group := self._groups[piece]) if offsets else ():
            for offset in offsets:
                self._marks[other].setdefault(offset, {(id(group), offset)})

    def _identify(self) -> None:
        """Give the rows that are known their keys and ids, and find all others that have these."""
        sought: dict[str, set[Hashable]] = defaultdict(set)  # by column; only a key's first column is looked up
        known: Marks = set()
        for piece, marks in self._marks.items():
            offsets = np.array(sorted(marks), np.uint64)

            def is_known(start: int, columns: dict[str, pa.Array], offsets: fragments.Numbers = offsets) -> pa.Array:
                count = len(next(iter(columns.values())))
                return pa.array(fragments.is_among(np.arange(start, start + count, dtype=np.uint64), offsets))

            for _, mark in self._search.identities(piece, is_known):
                known.add(mark)
                sought[mark[0]].add(mark[1])

        def is_sought(start: int, columns: dict[str, pa.Array]) -> pa.Array:
            tests = [pc.is_in(each, pa.array(sought[name], each.type)) for name, each in columns.items()]
            return pa.array(np.any([np.asarray(each) for each in tests], axis=0))

        for piece in self._history.pieces if known else ():
            for offset, mark in self._search.identities(piece, is_sought):
                if mark in known:
                    self._relate(piece, {offset})
                    self._marks[piece][offset].add(mark)

    def _decide(self, present: list[Fragment], going: Marks, staying: Marks) -> list[Place]:
        """Choose one version's rows to erase, by its descendants' marks. Returns the rows to follow further back."""
        live = [(each.piece, offset) for each in present for offset in each.live(self._marks[each.piece])]
        counts = Counter(mark for piece, offset in live for mark in self._marks[piece][offset])
        self._repeated |= {mark for mark, count in counts.items() if count > 1}
        dead = [
            (each.piece, offset)
            for each in present
            for offset in self._history.never_live(each.piece, self._matches.get(each.piece, set()))
        ]
        followed = []
        for piece, offset in (*live, *dead):
            marks, is_match = self._marks[piece][offset] - self._repeated, offset in self._matches.get(piece, ())
            if marks & going or (is_match and not marks & staying):
                self._found.rows[piece].add(offset)
                going |= marks
                followed.append((piece, offset))
            elif is_match:
                self._found.rows[piece].add(offset)
                self._found.outdated.add((piece, offset))
            else:
                staying |= marks
        return followed

    def _step_back(self, version: Version, rows: list[Place], going: Marks) -> None:
        """Links rows that the commit moved, and that have no key or stable id, to the parent's by unchanged values."""
        parent = version.parent
        if parent is None or not rows or parent.line is not version.line or not version.follows_parent:
            return
        before = {id(self._groups[each.piece]) for each in parent.fragments}
        came = [row for row in rows if id(self._groups[row[0]]) not in before and not self._search.has_identity(row[0])]
        if not came:
            return
        changed = stored_manifests.updated_fields(version.transaction)
        if stored_manifests.is_compaction(version.transaction):  # a matching row also matched before the compaction
            came, changed = [(piece, at) for piece, at in came if at not in self._matches.get(piece, ())], ()
        if changed is None or not came:
            return
        unchanged = {each.name for each in version.columns if each.id not in set(changed)}
        cells = {row: self._search.rows(row[0], [row[1]])[row[1]].cells for row in came}
        names = sorted(
            {name for each in cells.values() for name in each} & unchanged & {each.name for each in parent.columns}
        )
        sought = {tuple(each.get(name, (None, None))[1] for name in names): row for row, each in cells.items()}
        arrived = {
            each.piece: each.live(range(each.message.rows))
            for each in version.fragments
            if id(self._groups[each.piece]) not in before
        }
        new, old = (self._having(each, names, set(sought)) for each in (arrived, went(version)))
        for values, (piece, offset) in sought.items() if names else ():
            if len(new[values]) == len(old[values]) == 1 and set(values) != {None}:
                ((earlier, at),) = old[values]
                self._relate(earlier, {at})
                self._marks[earlier][at].add(mark := (id(self._groups[piece]), offset))
                going.add(mark)

    def _having(self, rows: Rows, names: list[str], sought: set[tuple[Hashable, ...]]) -> dict[Hashable, list[Place]]:
        found: dict[Hashable, list[Place]] = defaultdict(list)
        for piece, offsets in rows.items() if names else ():
            for start, batch in self._search.scan(piece, names):
                columns = [keys.key_values(batch[name]) for name in names]
                for offset, values in enumerate(zip(*columns, strict=True), start):
                    if values in sought and offset in offsets:
                        found[values].append((piece, offset))
        return found


def went(version: Version) -> Rows:
    """The offsets of the parent version's rows that this version deleted or moved, by piece."""
    assert version.parent is not None
    now = {each.message.id: each for each in version.fragments}
    found: Rows = {}
    for old in version.parent.fragments:
        if (new := now.get(old.message.id)) is None:
            found[old.piece] = old.live(range(old.message.rows))
        elif new.message.deletion_file != old.message.deletion_file:
            found[old.piece] = old.live(new.dead.tolist())
    return found


def _groups(history: History) -> dict[Piece, list[Piece]]:
    """For each piece, all that hold the same rows at the same offsets."""
    having = defaultdict(list)
    for piece in history.pieces:
        for name in piece.names:
            having[name].append(piece)
    groups: dict[Piece, list[Piece]] = {}
    for first in history.pieces:
        if first not in groups:
            group = groups[first] = [first]
            for piece in group:
                for other in (each for name in piece.names for each in having.pop(name, ()) if each not in groups):
                    groups[other] = group
                    group.append(other)
    return groups


def count(found: Followed, search: Search, places: Iterator[Place]) -> int:
    """Counts the distinct rows at these places. Several states of one row count once."""
    seen: Marks = set()
    total = 0
    for piece, offset in places:
        row = search.rows(piece, [offset])[offset]
        marks = found.marks[piece].get(offset, set()) | {tuple(value for _, value in row.cells.values())}
        total += not marks & seen
        seen |= marks
    return total
