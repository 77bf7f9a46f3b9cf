"""``lancegate sync``: sends the files that differ from a table's, and follows the job that makes them searchable."""

import hashlib
import os
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from lancegate.core.documents import MAX_FILE_BYTES, chunks_of
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_name
from lancegate.core.names import TableRef
from lancegate.site.commands.imports import discard, files_under, pieces_of
from lancegate.site.remote import Session, echo_json, succeeded, with_session

# The limits for one job. An interrupted run keeps the work of the jobs that finished.
FILES_A_JOB, BYTES_A_JOB, NAME_BYTES_A_JOB = 10_000, 512 * 2**20, 2**17


@click.command()
@click.argument("table")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", help="The name of an embedding model. The default is the table's own, or else the server's.")
@with_session
def sync(session: Session, table: str, folder: Path, model: str | None) -> None:
    """Make TABLE mirror the files under FOLDER, and TABLE_chunks their text, ready to search by meaning."""
    try:
        ref = TableRef.parse(table)
        stored, files = _stored_digests(session, ref), _files(folder)
        changed = {name: path for name, path in files.items() if name not in stored or stored[name] != _digest(path)}
        if not (files or stored):
            raise click.UsageError("There are no files in that folder.")
        steps, counts = list(_steps(changed, sorted(stored.keys() - files.keys()))), Counter[str]()
        for number, (some, gone) in enumerate(steps, 1):
            options = {"remove": gone, "files_only": number < len(steps), **({"model": model} if model else {})}
            result = _run(session, ref, some, options)
            counts.update({name: result[name] for name in ("added", "changed", "removed")})
    except InvalidInput as error:
        raise click.UsageError(error.message) from error
    except OSError as error:
        raise click.FileError(str(error.filename), error.strerror) from error
    for failure in result.pop("unreadable"):
        click.echo(f"{failure['name']} has no text to search: {failure['reason']}", err=True)
    if refused := result["refused_chunks"]:
        where = f"The Schema tab of {chunks_of(ref)} says why."
        click.echo(f"The model refused {refused} of the chunks, which only their words will find. {where}", err=True)
    echo_json(result | counts)


def _files(folder: Path) -> dict[str, Path]:
    files = {}
    for name, path in files_under(folder):
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            files[os.fsencode(name).decode(errors="replace")] = path
        else:
            click.echo(f"{name} is left out: it is no ordinary file, or is over {MAX_FILE_BYTES} bytes.", err=True)
    return files


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stored_digests(session: Session, ref: TableRef) -> dict[str, str]:
    from lancegate.client import ServerError

    try:
        rows = session.sql(f"SELECT name, sha256 FROM {'.'.join(map(quote_name, ref.parts))}")
    except ServerError as error:
        if error.status in (400, 404):  # the job makes the table, or says why this one will not do
            return {}
        raise
    return dict(zip(rows["name"].to_pylist(), rows["sha256"].to_pylist(), strict=True))


def _steps(changed: Mapping[str, Path], gone: list[str]) -> Iterator[tuple[dict[str, Path], list[str]]]:
    """The files to send and the names to remove, for each job. There is at least one."""
    some: dict[str, Path] = {}
    names: list[str] = []
    size = length = 0
    for name, path in changed.items():
        if len(some) == FILES_A_JOB or size > BYTES_A_JOB:
            yield some, []
            some, size = {}, 0
        some[name], size = path, size + path.stat().st_size
    for name in gone:
        if length > NAME_BYTES_A_JOB:
            yield some, names
            some, names, length = {}, [], 0
        names.append(name)
        length += len(name.encode()) + 4
    yield some, names


def _run(session: Session, ref: TableRef, files: Mapping[str, Path], options: dict[str, Any]) -> dict[str, Any]:
    from lancegate.client import ClientError

    if files:
        options |= {"upload": session.request("POST", "uploads", json={"table": str(ref)})["id"], "packed": True}
    try:
        if files:
            _send(session, options["upload"], files)
        job = session.request("POST", "jobs", json={"kind": "sync", "table": str(ref), "options": options})
        return dict(succeeded(session, job["id"])["result"])
    except (ClientError, OSError, click.ClickException):
        if files:
            discard(session, f"uploads/{options['upload']}")
        raise


def _send(session: Session, upload: str, files: Mapping[str, Path]) -> None:
    """Upload the files as one tar archive, since a request for each small file would take longer than all the rest."""
    from lancegate.client.retries import Body

    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(packed := Path(folder, "files.tar"), "w", dereference=True) as archive:
            for name, path in files.items():
                archive.add(path, name)
        body = Body(lambda: pieces_of(packed, lambda _: None))
        session.request("PUT", f"uploads/{upload}/files/{packed.name}", content=body)


commands = [sync]
