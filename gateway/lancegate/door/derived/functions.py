"""The functions that cost too much to call twice, or under a write lock: ``embed`` and ``extract_text``."""

import hashlib
import sqlite3
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from django.conf import settings

from lancegate.core.arrow import spools
from lancegate.core.errors import InvalidInput
from lancegate.core.extras import need_extra
from lancegate.core.model_specs import Spec
from lancegate.door.derived import models
from lancegate.engine.derived import documents

EMBED, EXTRACT, TRY_EXTRACT = NAMES = ("embed", "extract_text", "try_extract_text")
TOO_LARGE, OUT_OF_REACH = b"\0too large", b"\0out of reach"  # these stand for blobs that were not read

Answer = bytes | str  # the value, or why there is none


class NotYetKnown(Exception):
    """A value is not cached, and the function may not be called now because the write lock is held."""


@dataclass(frozen=True)
class Function:
    name: str
    model: Spec | None = None

    @property
    def type(self) -> pa.DataType:
        return models.vector_type(self.model) if self.model else pa.string()

    def call(self, arguments: Sequence[bytes]) -> list[Answer]:
        if self.model is None:
            return list(map(_extracted, arguments))
        return [vector.tobytes() for vector in models.embed(self.model, [each.decode() for each in arguments])]

    def call_forgiving(self, arguments: Sequence[bytes]) -> list[Answer]:
        """As ``call``, but bisects a refused batch to isolate the bad texts, since a model refuses all for one."""
        try:
            return self.call(arguments)
        except InvalidInput as error:
            if len(arguments) == 1:
                return [error.message]
        half = len(arguments) // 2
        return self.call_forgiving(arguments[:half]) + self.call_forgiving(arguments[half:])

    def array(self, values: Sequence[bytes | None]) -> pa.Array:
        if self.model is None:
            return pa.array(values, pa.binary()).cast(pa.string())
        blank = bytes(4 * self.type.list_size)
        numbers = pa.array(np.frombuffer(b"".join(value or blank for value in values), np.float32))
        nulls = pa.array([value is None for value in values], pa.bool_())
        return pa.FixedSizeListArray.from_arrays(numbers, type=self.type, mask=nulls)


def _extracted(document: bytes) -> Answer:
    need_extra("documents", EXTRACT)
    if len(document) > settings.DOCUMENT_BYTES or document == TOO_LARGE:
        return f"The document is over {settings.DOCUMENT_BYTES} bytes (LANCEGATE_DOCUMENT_BYTES)."
    if document == OUT_OF_REACH:
        return "The blob points to a file that is gone, or lies outside the catalog's external_bases."
    try:
        return documents.text_of(document, settings.DOCUMENT_SECONDS).encode()
    except InvalidInput as error:
        return error.message


class Answers:
    """Calls slow functions. With ``files``, their results are cached on disk until that stack closes."""

    def __init__(self, files: ExitStack | None = None) -> None:
        self.may_call = True
        self._files = files

    @cached_property
    def _kept(self) -> sqlite3.Connection | None:
        if self._files is None:
            return None
        file = self._files.enter_context(tempfile.NamedTemporaryFile(prefix=spools.PREFIX, dir=settings.SPOOL))  # noqa: SIM115
        # Lance reads the rows of a write on a thread of its own.
        kept = self._files.enter_context(closing(sqlite3.connect(file.name, check_same_thread=False)))
        kept.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; CREATE TABLE kept (key PRIMARY KEY, answer)"
        )
        return kept

    def to(
        self, function: Function, arguments: pa.Array, *, forgiving: bool = False
    ) -> tuple[pa.Array, dict[int, str]]:
        """Return the function's values, and the reason for each failure by index. A null argument gives a null."""
        given: list[bytes | None] = arguments.cast(pa.large_binary()).to_pylist()
        salt = function.model.revision.encode() if function.model else b""
        keys = [None if each is None else salt + hashlib.sha256(each).digest() for each in given]
        wanted = {key: each for key, each in zip(keys, given, strict=True) if key is not None and each is not None}
        known: dict[bytes | None, Answer] = {}
        for key in wanted if self._kept else ():
            assert self._kept is not None
            known.update(self._kept.execute("SELECT key, answer FROM kept WHERE key = ?", [key]))
        if missing := [key for key in wanted if key not in known]:
            if not self.may_call:
                raise NotYetKnown
            call = function.call_forgiving if forgiving else function.call
            new = list(zip(missing, call([wanted[key] for key in missing]), strict=True))
            known.update(new)
            if self._kept:
                self._kept.executemany("INSERT INTO kept VALUES (?, ?)", new)
        answers = list(map(known.get, keys))
        reasons = {place: each for place, each in enumerate(answers) if isinstance(each, str)}
        return function.array([None if isinstance(each, str) else each for each in answers]), reasons
