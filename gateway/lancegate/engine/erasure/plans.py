"""What must change in a family of tables. Making a plan changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lancegate.engine.erasure.searching import Rows
from lancegate.engine.format import blanking, internals, stored_manifests
from lancegate.engine.format.histories import Fragment, History, Version
from lancegate.engine.storage.locations import Location


@dataclass
class Rewrite:
    """A data file that is written anew."""

    rows: int
    uses: list[blanking.Use] = field(default_factory=list)  # by versions that stay, oldest first
    blank: dict[int, set[int]] = field(default_factory=dict)  # offsets, by the id of a column


class Plan:
    """``rows`` are the stored rows to erase. A version in which one is live is removed, unless needed or a head."""

    def __init__(self, history: History, rows: Rows, expendable: Collection[Version]) -> None:
        self.history, self.rows = history, {piece: offsets for piece, offsets in rows.items() if offsets}
        self.losing = {each: each.live(self.rows[piece]) for piece in self.rows for each in history.pieces[piece]}
        self.lost = Counter(
            {version: sum(len(self.losing.get(each, ())) for each in version.fragments) for version in history.versions}
        )
        self.removed = {
            version
            for version in history.versions
            if (self.lost[version] or version in expendable) and not version.must_stay
        }
        self.kept = [version for version in history.versions if version not in self.removed]
        self.rewrites: dict[str, Rewrite] = {}
        self.stale_indexes: set[str] = set()  # the ids of segments
        self.clean_indexes: set[str] = set()

    @cached_property
    def fragments(self) -> dict[Fragment, Version]:
        """The fragments of the kept versions, each with the oldest kept version that has it."""
        found: dict[Fragment, Version] = {}
        for version in self.kept:
            for fragment in version.fragments:
                found.setdefault(fragment, version)
        return found

    @cached_property
    def uses(self) -> dict[str, list[tuple[Fragment, blanking.Use]]]:
        found = defaultdict(list)
        for fragment, version in self.fragments.items():
            for file in fragment.message.files:
                found[file.path].append((fragment, (version, file)))
        return dict(found)

    def choose_files(self, holding: Collection[str]) -> None:
        """Chooses the data files to rewrite. ``holding`` names those with an erased value outside any row's cells. A
        cell that a remaining row also uses is not blanked."""
        marked: dict[str, set[int]] = defaultdict(set, {name: set() for name in holding})
        for piece, offsets in self.rows.items():
            for name in piece.names:
                marked[name] |= offsets
        for name, offsets in marked.items():
            if name not in self.uses:
                continue
            rewrite, staying = Rewrite(self.uses[name][0][0].message.rows), defaultdict[int, set[int]](set)
            for fragment, use in self.uses[name]:
                rewrite.uses.append(use)
                live = fragment.live(offsets - self.rows.get(fragment.piece, set()))
                for column in blanking.column_ids(*use):
                    staying[column] |= live
            rewrite.blank = {column: offsets - kept for column, kept in staying.items()}
            if name in holding or any(rewrite.blank.values()) or blanking.has_unused_columns(rewrite.uses):
                self.rewrites[name] = rewrite

    def changes(self, fragment: Fragment) -> bool:
        return bool(self.losing.get(fragment)) or any(name in self.rewrites for name in fragment.piece.names)

    @cached_property
    def touched(self) -> set[Version]:
        """The kept versions in which some fragment gets new data files or a new deletion file."""
        changing = set(filter(self.changes, self.fragments))
        return {version for version in self.kept if not changing.isdisjoint(version.fragments)}

    def choose_indexes(self, known_clean: Collection[str], *, trusts_history: bool) -> None:
        """Finds the stale index segments. An index keeps the values of rows that are long gone, so it is clean only if
        no version up to its own held the erased rows."""
        untainted: set[Version] = set()
        for version in self.history.versions if trusts_history else ():
            is_whole = version.number == 1 if version.parent is None else version.follows_parent
            holds_one = version in self.touched or any(each.piece in self.rows for each in version.fragments)
            if is_whole and not holds_one and (version.parent is None or version.parent in untainted):
                untainted.add(version)
        self.clean_indexes = set(known_clean) - _segments(self.touched) | _segments(untainted)
        self.stale_indexes = _segments(self.kept) - self.clean_indexes

    def stale_in(self, version: Version) -> list[str]:
        """The names of the version's indexes that must be rebuilt."""
        stale = (each for each in version.manifest.indexes if stored_manifests.index_id(each) in self.stale_indexes)
        return list(dict.fromkeys(each.name for each in stale))

    def place_of(self, version: Version, file: Any) -> Location:
        """Where the file's replacement goes: beside it, or in the version's own root if it lies outside the family."""
        return self.history.roots.get(version.home_of(file) or "", version.line.root)

    def is_foreign(self, version: Version, file: Any) -> bool:
        return version.home_of(file) not in self.history.roots


def _segments(versions: Iterable[Version]) -> set[str]:
    indexes = (index for version in versions for index in version.manifest.indexes)
    return {stored_manifests.index_id(each) for each in indexes if not each.name.startswith(internals.INTERNAL_PREFIX)}
