"""An erasure in one family: a table and its shallow clones, which share files."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.errors import TooLarge
from lancegate.engine.erasure import following
from lancegate.engine.erasure.plans import Plan
from lancegate.engine.erasure.rewriting import Journal, Rewriter
from lancegate.engine.erasure.searching import Rows, Search, texts_of
from lancegate.engine.erasure.sweeping import Sweep
from lancegate.engine.erasure.values import SHORTEST, Values, Wanted
from lancegate.engine.format import blanking, stored_manifests
from lancegate.engine.format.histories import History, Member, Piece, Version


@dataclass(frozen=True)
class Derived:
    """The family's first table is a materialized view, whose rows may no longer resemble those that they come from.

    So every row that no tag, branch or clone needs is erased. A needed row is erased if a refresh removed it after
    version ``since``, or if it holds or mentions an erased value. If ``since`` is None, the view could not be
    refreshed, and is emptied if possible.
    """

    since: int | None


class Family:
    def __init__(
        self,
        wanted: Wanted,
        values: Values,
        journal: Journal,
        *,
        derived: Derived | None,
        most_rows: int,
        spool_folder: Path,
        on_progress: Callable[[], None],
    ) -> None:
        self._wanted, self._values, self.journal, self._derived = wanted, values, journal, derived
        self._most_rows, self._spool_folder, self._on_progress = most_rows, spool_folder, on_progress
        self._history, self._search = History(), Search(wanted, on_progress, needs_all=derived is not None)
        self.rewriter = Rewriter(journal, values, spool_folder, on_progress)
        self._hidden: dict[str, bool] = {}  # by data file: whether a column that no version reads holds a match
        self._checked_texts: set[str] = set()  # texts already checked for whether a remaining row holds them too
        # What the latest call of ``plan`` found.
        self.rows = self.changed_since = 0
        self.external: set[str] = set()
        self.cells: set[tuple[pa.Field, Hashable]] = set()

    def plan(self, members: Sequence[Member]) -> Plan:
        """Search every stored row of every version."""
        history, search = self._history, self._search
        history.load(members, self._on_progress)
        search.bind(history, members[0].id)
        matches = {piece: self._matches(piece) for piece in history.pieces}
        if self._derived:
            self._add_derived(matches, members[0])
        elif (
            max((sum(len(matches[each.piece]) for each in at.fragments) for at in history.versions), default=0)
            > self._most_rows
        ):
            raise TooLarge(
                f"The filter matches over {self._most_rows} rows (LANCEGATE_ERASURE_MAX_ROWS). Erase them in parts."
            )
        found = following.Follower(history, search, matches).run()
        expendable = self._widen(found.rows, members[0]) if self._derived else set()
        plan = Plan(history, found.rows, expendable)
        if not self._derived:
            self._learn(plan, found)
        plan.choose_files(self._holding_elsewhere(plan))
        plan.choose_indexes(self.journal.clean_indexes, trusts_history=not self._derived)
        return plan

    def _matches(self, piece: Piece) -> set[int]:
        """The offsets to erase. Rows already erased are left out: their blanks, or cells still in use, may match."""
        found = self._search.matches(piece)
        if self._derived:
            found.update(self._search.holding(piece, self._values.texts))
        dead = self._history.never_live(piece, found)
        found -= dead & self._blanked(piece)
        if len(found) <= self._most_rows:
            found -= {offset for offset, row in self._search.rows(piece, dead & found).items() if row.is_blank}
        return found | set(self.journal.rows.get(piece.key, ()) if not self._derived else ())

    def _blanked(self, piece: Piece) -> set[int]:
        return {offset for name in piece.names for offset in self.journal.blanked.get(name, ())}

    def _main(self, view: Member) -> list[Version]:
        return next((line.versions for line in self._history.lines if line.member is view and not line.branch), [])

    def _add_derived(self, matches: Rows, view: Member) -> None:
        assert self._derived is not None
        if (since := self._derived.since) is None or not (versions := self._main(view)):
            return
        for version in (each for each in versions if each.number > since and each.follows_parent):
            if not stored_manifests.is_compaction(version.transaction):
                for piece, offsets in following.went(version).items():
                    matches[piece] |= offsets
        if any(each.is_needed for each in self._history.versions):
            self._add_mentions(matches, versions[-1])
        for fragment in versions[-1].fragments:  # the view's refresh has just produced these rows
            matches[fragment.piece] -= fragment.live(matches[fragment.piece])

    def _add_mentions(self, matches: Rows, refreshed: Version) -> None:
        """Add the rows that mention an erased text, even inside longer text, that the refreshed view no longer has."""
        texts, given = self._values.telling, set[str]()
        for fragment in refreshed.fragments:
            found = self._search.mentioning(fragment.piece, texts)
            given.update(*(found[offset] for offset in fragment.live(found)))
        for piece in self._history.pieces:
            matches[piece].update(at for at, words in self._search.mentioning(piece, texts).items() if words - given)

    def _widen(self, rows: Rows, view: Member) -> set[Version]:
        """Add a view's deleted rows to ``rows``. Returns the versions to remove even if they hold no matching row."""
        assert self._derived is not None
        versions = self._history.versions
        expendable = {each for each in versions if each.line.member is view and not each.must_stay}
        staying = [each for each in versions if each not in expendable]
        is_emptied = self._derived.since is None and len(staying) == 1 and not staying[0].is_needed
        dead = defaultdict(list)
        for fragment in {each for version in staying for each in version.fragments}:
            dead[fragment.piece].append(np.arange(fragment.message.rows) if is_emptied else fragment.dead)
        for piece, offsets in dead.items():
            rows[piece] |= set.intersection(*(set(each.tolist()) for each in offsets)) - self._blanked(piece)
            rows[piece].update(self.journal.rows.get(piece.key, ()))
        for piece in rows:
            rows[piece] -= self._history.never_live(piece, rows[piece] & self._blanked(piece))
        return expendable

    def _learn(self, plan: Plan, found: following.Followed) -> None:
        """Collect the erased rows' values. Of a row that survives in a later state, collect only the matching cells."""
        search, texts = self._search, [each for each in self._wanted.literals if len(each) >= SHORTEST]
        for piece, offsets in plan.rows.items():
            matching = search.names(piece, self._wanted.columns).values()
            for offset, row in search.rows(piece, offsets).items():
                names = matching if (piece, offset) in found.outdated else row.cells
                texts += texts_of(row, names)
                self.cells.update(row.cells[name] for name in names if name in row.cells)
                self.external.update(row.external)
                self.journal.managed += [each for each in row.managed if each not in self.journal.managed]
        new = [each for each in dict.fromkeys(texts) if each not in self._checked_texts]
        self._checked_texts.update(new)
        needed = {each for version in plan.kept if version.must_stay for each in version.fragments}
        shared: set[str] = set()
        for fragment in needed if new else ():
            holding = search.holding(fragment.piece, new)
            shared.update(*(holding[at] for at in fragment.live(holding.keys() - plan.rows.get(fragment.piece, set()))))
        self._values.add(each for each in new if each not in shared)
        places = ((piece, offset) for piece, offsets in plan.rows.items() for offset in offsets)
        self.rows = max(following.count(found, search, places), *plan.lost.values(), 0)
        self.changed_since = following.count(found, search, iter(found.outdated))

    def _holding_elsewhere(self, plan: Plan) -> set[str]:
        """The data files that have a match in a column that no version reads, or an erased value in a dictionary."""
        found = set()
        for name, uses in plan.uses.items():
            if name not in self._hidden and blanking.has_unused_columns([use for _, use in uses]):
                version, file = uses[0][1]
                place = version.line.root.at(version.uri_of(file))
                self._hidden[name] = bool(self._derived or self._search.in_file(place, self._values))
            if self._hidden.get(name):
                found.add(name)
        return (found | self._listing(plan)) - self.journal.blanked.keys()

    def _listing(self, plan: Plan) -> set[str]:
        """The data files whose dictionaries list an erased text, or a value that only erased rows use."""
        search, pieces = self._search, dict.fromkeys(each.piece for each in plan.fragments)
        sought: dict[pa.DataType, pa.Array] = {}

        def add(values: pa.Array) -> None:
            sought[values.type] = pa.concat_arrays([sought.get(values.type, values[:0]), values]).unique().drop_null()

        for piece, offsets in plan.rows.items():
            for _, values in search.dictionaries(piece, partial(np.isin, test_elements=list(offsets))):
                add(values)
        for piece in takewhile(lambda _: any(map(len, sought.values())), pieces):
            staying = partial(np.isin, test_elements=list(plan.rows.get(piece, ())), invert=True)
            for _, used in search.dictionaries(piece, staying):
                if (own := sought.get(used.type)) is not None:
                    sought[used.type] = own.filter(pc.invert(pc.is_in(own, used)))
        add(self._values.array)
        found = set()
        for piece in pieces if any(map(len, sought.values())) else ():
            columns = {
                column
                for column, listed in search.dictionaries(piece)
                if pc.any(pc.is_in(listed, sought.get(listed.type, listed[:0]))).as_py()
            }
            files = piece.message.files if columns else ()
            found |= {file.path for file in files if columns & blanking.column_ids(piece.version, file)}
        return found

    def sweep(self) -> Sweep:
        """The search for leftover files, over the history that the latest plan read."""
        return Sweep(self._history, self._search, self._values, {*self.journal.obsolete, *self.rewriter.drafts})
