"""Unpacks archives and compressed files, and saves workbooks as CSV, so that the readers only meet plain files."""

import errno
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import pyarrow as pa
from django.conf import settings

from lancegate.core.errors import InvalidInput, TooLarge
from lancegate.core.media_types import is_hidden_file
from lancegate.services import spool
from lancegate.services.transfers.imports import readers, workbooks
from lancegate.services.transfers.imports.chunks import CHUNK_BYTES, File
from lancegate.services.transfers.imports.options import ReadOptions

_CODECS = {"gz": "gzip", "tgz": "gzip", "zst": "zstd", "bz2": "bz2"}
_ARCHIVES = ("zip", "tar", *_CODECS)
_PIECE = 2**20
_SAMPLE_BYTES = 8 * CHUNK_BYTES  # well past where a preview stops reading
_OUR_OWN_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOENT, errno.EMFILE)
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, pa.ArrowException, EOFError, NotImplementedError)


def needs_unpacking(files: Sequence[File], options: ReadOptions) -> bool:
    """Among pictures or documents, an archive or a workbook is one more file to store."""
    others = [file for file in files if file.suffix not in (*_ARCHIVES, "xlsx")]
    if options.format:
        return options.format == "xlsx" or (options.format != "files" and len(others) < len(files))
    return len(others) < len(files) and all(map(readers.holds_rows, others))


class Unpacked(NamedTuple):
    files: Sequence[File]
    is_complete: bool


@contextmanager
def unpacked(
    files: Sequence[File], options: ReadOptions, *, sample: bool = False, on_progress: Callable[[], None] = lambda: None
) -> Iterator[Unpacked]:
    """A ``sample`` holds only as much as a preview reads."""
    with spool.new_folder() as folder:
        unpacker, found = _Unpacker(folder, options, sample, on_progress), files
        for _ in range(3):  # for a workbook in a compressed file in an archive, and no deeper
            if needs_unpacking(found, options):
                found = unpacker.open_all(found)
        if not found:
            raise InvalidInput(f"{files[0].name} holds no files.")
        yield Unpacked(found, unpacker.is_complete)


@contextmanager
def members(files: Sequence[File], on_progress: Callable[[], None]) -> Iterator[list[File]]:
    """The members of these archives. A nested archive or workbook is not unpacked, and stays one file."""
    with spool.new_folder() as folder:
        yield _Unpacker(folder, ReadOptions(), False, on_progress).open_all(files)


class _Unpacker:
    def __init__(self, folder: Path, options: ReadOptions, sample: bool, on_progress: Callable[[], None]) -> None:
        self._folder, self._options, self._sample, self._on_progress = folder, options, sample, on_progress
        self._count = self._bytes = self._start = 0
        self.is_complete = True

    def open_all(self, files: Sequence[File]) -> list[File]:
        self._start = self._bytes
        return [each for file in files if self.wants_more for each in self._open(file)]

    @property
    def wants_more(self) -> bool:
        """Whether to unpack more. Call it only if there is more, since False marks the sample as incomplete."""
        if self._sample and self._bytes - self._start >= _SAMPLE_BYTES:
            self.is_complete = False
            return False
        return True

    def _open(self, file: File) -> list[File]:
        try:
            if file.suffix in _ARCHIVES:
                return list(self._members(file))
            if not file.is_sheet and "xlsx" in (self._options.format, file.suffix):
                return [self._sheet(file)]
        except (*_DAMAGE, OSError) as error:
            if getattr(error, "errno", None) in _OUR_OWN_FAULTS:
                raise
            raise InvalidInput(f"{file.name} is damaged, or is not what its name says: {str(error)[:200]}") from error
        return [file]

    def _sheet(self, file: File) -> File:
        self.is_complete &= not self._sample
        with file.open() as source:
            lines = workbooks.csv_lines(file.name, source, self._options.sheet, self._folder, self._sample)
            return self._keep(file.name, lines, is_sheet=True)

    def _members(self, file: File) -> Iterator[File]:
        with file.open() as source:
            if file.suffix == "zip":
                yield from self._kept(self._of_zip(file, source))
                return
            stream = pa.input_stream(source, compression=_CODECS[file.suffix]) if file.suffix in _CODECS else source
            inner = file.name.rpartition(".")[0]
            if file.suffix in ("tar", "tgz") or inner.lower().endswith(".tar"):
                yield from self._kept(self._of_tar(stream))
            else:
                yield self._keep(inner, self._pieces(inner, stream))

    def _of_zip(self, file: File, source: IO[bytes]) -> Generator[tuple[str, IO[bytes]]]:
        with zipfile.ZipFile(source) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            self._check(self._bytes + sum(member.file_size for member in members), self._count + len(members))
            for member in members:
                if member.flag_bits & 1:
                    raise InvalidInput(f"{file.name} is protected by a password. Unpack it first.")
                with archive.open(member) as stream:
                    yield member.filename, stream

    def _of_tar(self, stream: IO[bytes]) -> Generator[tuple[str, IO[bytes]]]:
        """Links are passed over, and a member's name is only ever shown."""
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_Header, errors="replace") as archive:
            for number, member in enumerate(archive):
                self._check(max(self._bytes, member.offset) + member.size, number)
                if member.isfile() and (content := archive.extractfile(member)):
                    yield member.name, content
        stream.read(_PIECE)  # a compressed stream's checksum follows the padding

    def _kept(self, members: Generator[tuple[str, IO[bytes]]]) -> Iterator[File]:
        with closing(members):
            for name, stream in members:
                path = PurePosixPath(name.replace("\0", ""))
                if any(map(is_hidden_file, path.parts)):
                    continue
                if not self.wants_more:
                    return
                yield self._keep(str(path), self._pieces(name, stream))

    def _pieces(self, name: str, stream: IO[bytes]) -> Iterator[bytes]:
        may_stop = readers.is_text(name, self._options)
        while (piece := stream.read(_PIECE)) and (not may_stop or self.wants_more):
            yield piece

    def _keep(self, name: str, pieces: Iterable[bytes], *, is_sheet: bool = False) -> File:
        self._count += 1
        path = self._folder / str(self._count)
        with path.open("wb") as target:
            for piece in pieces:
                self._bytes += len(piece)
                self._check(self._bytes, self._count)
                target.write(piece)
                self._on_progress()
            return File(name, path, target.tell(), is_sheet=is_sheet)

    def _check(self, size: int, count: int) -> None:
        if size > (limit := settings.MAX_UNPACKED_BYTES):
            raise TooLarge(f"The files unpack to over {limit} bytes (LANCEGATE_MAX_UNPACKED_BYTES).")
        if count > (limit := settings.MAX_IMPORT_FILES):
            raise TooLarge(f"The archives hold over {limit} files (LANCEGATE_MAX_IMPORT_FILES).")


class _Header(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, *arguments: Any) -> Any:
        """``tarfile`` reads a long name or an extended header into memory, whatever size it claims."""
        header = super().frombuf(*arguments)
        if not header.isfile() and header.size > _PIECE:
            raise tarfile.ReadError("a header is too large")
        return header
