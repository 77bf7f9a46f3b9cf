"""Deletes the files that an erasure has replaced, and those that no version names and that hold what it erases."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from lancegate.core.arrow.columns import contains_blob
from lancegate.core.processes import fences
from lancegate.engine.erasure.searching import Search
from lancegate.engine.erasure.values import Values
from lancegate.engine.format import blanking, descriptors, paths, strays
from lancegate.engine.format.descriptors import Kind
from lancegate.engine.format.histories import History, Member


class Sweep:
    """Finds the files to delete. Another program may be about to commit a stray, so those go only if they must."""

    def __init__(self, history: History, search: Search, values: Values, obsolete: Collection[str]) -> None:
        self._history, self._search, self._values = history, search, values
        self._managed = self._managed_spans()
        self.obsolete: list[strays.Unit] = []
        self.strays: list[strays.Unit] = []
        self.unexamined: set[Member] = set()
        self.quoting = {each.line.member for each in history.versions if values.are_in(each.header.SerializeToString())}
        named = strays.named_by(history.versions)
        shared = {f"{root}/{path}" for root in history.roots for path in self._managed}
        for unit in strays.units(history):
            table = unit.member.location
            if unit.kind is strays.Kind.METADATA:
                self.quoting.update([unit.member] * values.are_in_file(table.at(unit.uri)))
            elif unit.uri not in named:
                unit = unit._replace(paths=[path for path in unit.paths if table.files.uri(path) not in shared])
                if unit.uri in obsolete:
                    self.obsolete.append(unit)
                elif (holds := self._holds(unit)) is None:
                    self.unexamined.add(unit.member)
                elif holds:
                    self.strays.append(unit)

    def _holds(self, unit: strays.Unit) -> bool | None:
        """Whether the files hold erased data, or None if unknown. An index cannot be searched, so it always counts."""
        table = unit.member.location
        if unit.kind is strays.Kind.INDEX:
            return True
        for file in (table / path for path in unit.paths):
            if file.uri != unit.uri and paths.blob_folder(file.uri) == unit.uri:
                return self._search.in_file(file, self._values)
        found = any(self._values.are_in_file(table / path) for path in unit.paths)
        return None if unit.kind is strays.Kind.DATA and unit.paths and not found else found

    def _managed_spans(self) -> dict[str, blanking.Spans]:
        """The byte ranges in use in each file of managed blobs, by path. Rows of any fragment may share such a blob."""
        found = defaultdict(list)
        for piece in self._history.pieces:
            if any(each.key == blanking.MANAGED for each in piece.version.header.schema_metadata):
                fields = list(filter(contains_blob, piece.open().schema))
                for _, batch in self._search.scan(piece, [each.name for each in fields]):
                    for blob in (blob for each in fields for blob in descriptors.references(each, batch[each.name])):
                        if blob.kind == Kind.MANAGED:
                            found[unquote(blob.uri)].append((blob.start, blob.size))
        return dict(found)

    def remove(self, managed: Collection[str], spool_folder: Path) -> None:
        """``managed`` are the paths of files that held an erased managed blob."""
        fences.check()
        for unit in (*self.obsolete, *self.strays):
            unit.member.location.files.delete(*unit.paths)
            if (folder := unit.member.location.at(unit.uri)).s3 is None and not any(folder.files.walk()):
                folder.files.delete_folder()
        for path in filter(paths.is_inside, map(unquote, managed)):
            for root in (each for each in self._history.roots.values() if each.files.facts(path)):
                if path in self._managed:
                    blanking.keep_only(self._managed[path], root / path, root, path, spool_folder)
                else:
                    root.files.delete(path)
