"""``lancegate import``: sends local files to a running server, and follows the job."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from lancegate.core.media_types import is_hidden_file
from lancegate.site.remote import Session, echo_json, report, wait_option, with_session

PIECE = 2**20


@click.command("import")
@click.argument("table")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--preview", is_flag=True, help="Print the columns and first rows, and import nothing.")
@click.option("--mode", type=click.Choice(["create", "append"]), help="Fail unless the table is new, or exists.")
@click.option("--branch", help="Add to this branch.")
@click.option("--format", help="csv, tsv, jsonl, parquet, arrow, xlsx, or files for a row each. Default: by name.")
@click.option("--sheet", help="Of a workbook that has several.")
@click.option("--encoding", help="Of text files. The default is utf-8.")
@click.option("--separator", help="One character, or the word tab.")
@click.option("--header-line", type=int, help="The line that names the columns, or 0 if none does.")
@click.option("--footer-rows", type=int, help="How many rows to leave out at the end of each file.")
@click.option("--quotes/--no-quotes", default=None, help="Whether double quotes enclose values.")
@click.option("--trim/--no-trim", default=None, help="Whether to remove the spaces around unquoted values.")
@click.option("--decimal-mark", type=click.Choice([".", ","]))
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]))
@click.option("--time-zone", help="Of times that name none, such as Europe/Paris.")
@click.option("--null-value", "null_values", multiple=True, help="A cell that means null. Repeat it for each.")
@click.option("--type", "types", multiple=True, metavar="COLUMN=TYPE", help="Such as zip=string or notes=skip.")
@with_session
@wait_option
def import_files(
    session: Session, table: str, paths: Sequence[Path], preview: bool, types: Sequence[str], wait: bool, **given: Any
) -> None:
    """Import files, or every file under a folder, into a new or an existing table."""
    if not all("=" in each for each in types):
        raise click.BadParameter("Write it as COLUMN=TYPE.", param_hint="--type")
    options = {name: value for name, value in given.items() if value not in (None, ())}
    options["types"] = dict(each.rsplit("=", 1) for each in types)
    files = _named_files(paths)
    options["upload"] = session.request("POST", "uploads", json={"table": table})["id"]
    upload, job = f"uploads/{options['upload']}", None
    try:
        _send(session, upload, files)
        if preview:
            shown = session.request("POST", "import-previews", json={"table": table, "options": options})
            return echo_json(shown)
        job = session.request("POST", "jobs", json={"kind": "import", "table": table, "options": options})
    except OSError as error:
        raise click.FileError(str(error.filename), error.strerror) from error
    finally:
        if job is None:
            discard(session, upload)
    try:
        report(session, job["id"], wait=wait)
    except click.ClickException:  # the job failed, and the next run sends the files anew
        discard(session, upload)
        raise


def discard(session: Session, upload: str) -> None:
    from lancegate.client import ClientError

    with suppress(ClientError):
        session.request("DELETE", upload)


def _named_files(paths: Sequence[Path]) -> dict[str, Path]:
    """A file under a folder is named by its path from there. Hidden files and folders are passed over."""
    files: dict[str, Path] = {}
    for path in paths:
        for name, file in files_under(path) if path.is_dir() else [(path.name, path)]:
            name = os.fsencode(name).decode(errors="replace")
            if name in files:
                raise click.UsageError(f"{files[name]} and {file} have the same name. Give the folder that holds both.")
            files[name] = file
    if not files:
        raise click.UsageError("There are no files in that folder.")
    return files


def files_under(top: Path) -> Iterator[tuple[str, Path]]:
    def refuse(error: OSError) -> None:
        raise click.FileError(str(error.filename), error.strerror)

    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = sorted(name for name in folders if not is_hidden_file(name))
        for name in sorted(names):
            if not is_hidden_file(name):
                yield Path(folder, name).relative_to(top).as_posix(), Path(folder, name)


def _send(session: Session, upload: str, files: dict[str, Path]) -> None:
    from lancegate.client.retries import Body

    total = sum(path.stat().st_size for path in files.values())
    with click.progressbar(length=max(total, 1), label="upload", file=sys.stderr) as bar:
        for name, path in files.items():
            session.request("PUT", f"{upload}/files/{quote(name)}", content=Body(partial(pieces_of, path, bar.update)))


def pieces_of(path: Path, advance: Callable[[int], None]) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(PIECE):
            yield piece
            advance(len(piece))


commands = [import_files]
