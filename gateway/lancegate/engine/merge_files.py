"""The storage calls of a publish."""

import os
import shutil
from contextlib import suppress

from lancegate.core.errors import Conflict


class NewFiles:
    """Files added under a table's root before a commit names them. Until then no reader can tell."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._added: list[str] = []

    def has(self, name: str) -> bool:
        return os.path.isfile(_inside(self._root, name))

    def reserve(self, name: str) -> str:
        """Where to write a new file."""
        path = _inside(self._root, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self._added.append(path)
        return path

    def link(self, source_root: str, name: str, new_name: str | None = None, *, if_there: bool = False) -> None:
        """Give the table its own name for a file, which outlives the other. No byte is copied if links work here."""
        source = _inside(source_root, name)
        if self.has(new_name or name) or (if_there and not os.path.isfile(source)):
            return  # names are random and files never change, so this is what an earlier publish left
        target = self.reserve(new_name or name)
        try:
            os.link(source, target)
        except OSError:
            partial = self.reserve(f"{new_name or name}.partial")
            shutil.copyfile(source, partial)
            os.replace(partial, target)

    def link_folder(self, source_root: str, name: str) -> None:
        folder = _inside(source_root, name)
        for entry in os.listdir(folder) if os.path.isdir(folder) else []:
            self.link(source_root, f"{name}/{entry}")

    def remove(self) -> None:
        for path in self._added:
            with suppress(FileNotFoundError):
                os.remove(path)


def _inside(root: str, name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise Conflict("The branch names a file outside its own folder.")
    return f"{root}/{name}"
