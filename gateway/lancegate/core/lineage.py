"""What became of a table's columns from one version to the next. Policies name columns, and names move.

A rename keeps Lance's field id, and a cast keeps the field's place. An overwrite numbers the fields anew, a dropped
field's id is used again, and a vacuum removes the versions that would tell: there, a move is only a doubt.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple, Self


class Field(NamedTuple):
    """A column, or a field at any depth inside one. Names are dotted and case-folded."""

    id: int
    name: str
    long_name: str  # with the item of each list spelled out
    type: str
    family: str  # text, number or other

    def may_hold(self, other: "Field") -> bool:
        return self.family in ("text", other.family)


class Ids(Enum):
    """Whether field ids still identify the same fields after a change."""

    KEPT = auto()
    RENUMBERED = auto()
    UNKNOWN = auto()


class Change(NamedTuple):
    fields: tuple[Field, ...]
    ids: Ids
    time: float


class Move(NamedTuple):
    old: Sequence[str]
    new: Sequence[str]
    is_certain: bool


class Handover(NamedTuple):
    """Records that a name passed from one column to another."""

    name: str
    time: float


@dataclass(frozen=True)
class Lineage:
    fields: tuple[Field, ...]
    steps: tuple[tuple[Move, ...], ...] = ()  # oldest first; the moves of one step happen at once
    handovers: tuple[Handover, ...] = ()
    renamed: dict[str, str] = field(default_factory=dict)  # maps each former name to its column's current name
    dropped: tuple[Field, ...] = ()
    added: tuple[str, ...] = ()  # the added fields whose values have no known source, in order
    # The source columns of each column that the server itself added.
    sources: dict[str, list[str]] = field(default_factory=dict)
    starts_late: bool = False  # the first versions were already deleted when tracking began

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {
            "fields": tuple(Field(*each) for each in stored["fields"]),
            "steps": tuple(tuple(Move(*move) for move in step) for step in stored["steps"]),
            "handovers": tuple(Handover(*each) for each in stored["handovers"]),
            "dropped": tuple(Field(*each) for each in stored["dropped"]),
            "added": tuple(stored["added"]),
        }
        return cls(**stored | typed)

    @property
    def has_doubts(self) -> bool:
        return bool(self.handovers) or any(not move.is_certain for step in self.steps for move in step)

    def without_doubts(self) -> "Lineage":
        steps = (tuple(move for move in step if move.is_certain) for step in self.steps)
        return replace(self, steps=tuple(filter(None, steps)), handovers=(), dropped=(), added=(), starts_late=False)

    @property
    def moved_names(self) -> set[str]:
        return {each for step in self.steps for move in step for each in (*move.old, *move.new)}

    def knows(self, name: str) -> bool:
        """Whether any version had a field of this name."""
        return name in self.moved_names or name in _names((*self.fields, *self.dropped))

    def names_for(self, name: str, fields: Iterable[Field]) -> tuple[set[str], set[str]]:
        """The column's certain names and its possible names, for a version that has these fields."""
        origins = _follow({name}, self.steps, backward=True, certain_only=True)
        certain = _follow(origins, self.steps, certain_only=True)
        if certain.isdisjoint(_names(fields)):
            origins = _follow({name}, self.steps, backward=True)
        return certain, _follow(origins, self.steps) - certain

    def handed_over(self, one_time: float, another: float) -> set[str]:
        """The names that stand for different columns at these two times."""
        return {name for name, time in self.handovers if min(one_time, another) < time <= max(one_time, another)}

    def after(self, changes: Iterable[Change]) -> "Lineage":
        lineage = self
        for change in changes:
            lineage = lineage._after(change)
        return lineage

    def _after(self, change: Change) -> "Lineage":
        is_certain = change.ids is Ids.KEPT
        pairs = [] if change.ids is Ids.RENUMBERED else _pairs(self.fields, change.fields, is_certain)
        renames = {old.name: new.name for old, new in pairs if old.name != new.name}
        before, now = {each.name for each in self.fields}, {each.name for each in change.fields}
        stayed, arrived = ({pair[side].name for pair in pairs if is_certain} for side in (0, 1))
        same = (before - stayed) & (now - arrived)
        gone = [each for each in self.fields if each.name not in stayed and each.name not in same]
        new = [each for each in change.fields if each.name not in arrived and each.name not in same]
        unexplained = [each for each in new if not (is_certain and self._sources_of(each) is not None)]

        moves = [
            Move([one], [other], is_certain)
            for old, later in pairs
            for one, other in {(old.name, later.name), (old.long_name, later.long_name)}
            if one != other
        ]
        moves.append(Move(_names(gone), _names(new), False))
        for each in gone:  # a column may have been copied before it was dropped
            copies = [other for other in change.fields if self._may_be_copy(other, each)]
            moves.append(Move(_names([each]), _names(copies), False))
        for each in unexplained:
            moves.append(Move(_names(filter(each.may_hold, self.dropped)), _names([each]), False))
        step = tuple(move for move in moves if move.old and move.new)

        renamed = {name: renames.get(present, present) for name, present in self.renamed.items()} | renames
        taken = {name for old, name in renames.items() if name in before or self.renamed.get(name, old) != old}
        taken |= set(renames.values()) & {each.name for each in self.dropped}
        taken |= {each.name for each in new if renamed.get(each.name, each.name) in now - {each.name}}
        added = [*(renames.get(name, name) for name in self.added), *(each.name for each in unexplained)]
        left = {each.name for each in gone}
        return replace(
            self,
            fields=change.fields,
            steps=(*self.steps, step) if step else self.steps,
            handovers=(*self.handovers, *(Handover(name, change.time) for name in sorted(taken))),
            renamed={name: present for name, present in renamed.items() if name not in now},
            dropped=tuple(each for each in (*self.dropped, *gone) if each.name not in now),
            added=tuple(name for name in dict.fromkeys(added) if name in now),
            sources={
                renames.get(name, name): [renames.get(each, each) for each in sources]
                for name, sources in self.sources.items()
                if name not in left
            },
        )

    def _sources_of(self, added: Field) -> list[str] | None:
        return self.sources.get(added.name, self.sources.get(added.name.partition(".")[0]))

    def _may_be_copy(self, copy: Field, original: Field) -> bool:
        if copy.name not in self.added:
            return any(is_within(original.name, source) for source in self._sources_of(copy) or ())
        is_later = original.name not in self.added or self.added.index(original.name) < self.added.index(copy.name)
        return is_later and copy.may_hold(original)


def _pairs(before: Sequence[Field], after: Sequence[Field], is_certain: bool) -> list[tuple[Field, Field]]:
    """Pair each old field with its new one, by field id or, if it was cast, by position."""
    by_id = {each.id: each for each in after}
    pairs = [(old, new) for old in before if (new := by_id.get(old.id)) and (is_certain or old.type == new.type)]
    if len(before) == len(after):
        old_ids = {each.id for each in before}
        places = zip(before, after, strict=True)
        pairs += [(old, new) for old, new in places if old.id not in by_id and new.id not in old_ids]
    return pairs


def _names(fields: Iterable[Field]) -> list[str]:
    return sorted({name for each in fields for name in (each.name, each.long_name)})


def is_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(f"{outer}.")


def overlaps(name: str, others: Iterable[str]) -> bool:
    """Whether ``name`` is one of ``others``, is nested inside one, or contains one."""
    return any(is_within(name, other) or is_within(other, name) for other in others)


def _follow(
    names: Collection[str], steps: Sequence[Sequence[Move]], *, backward: bool = False, certain_only: bool = False
) -> set[str]:
    found = set(names)
    for step in reversed(steps) if backward else steps:
        reached: set[str] = set()
        for move in step:
            if certain_only and not move.is_certain:
                continue
            starts, ends = (move.new, move.old) if backward else (move.old, move.new)
            if any(is_within(start, name) for start in starts for name in found):
                reached.update(ends)
            if move.is_certain:  # what lies inside a renamed field goes with it
                reached.update(ends[0] + name[len(starts[0]) :] for name in found if is_within(name, starts[0]))
        found |= reached
    return found
