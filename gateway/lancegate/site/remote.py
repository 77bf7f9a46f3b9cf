"""What the commands that talk to a running server share. They use the Python client, and load it only when run."""

import functools
import json
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from lancegate.core.errors import InvalidInput
from lancegate.core.names import DEFAULT_CATALOG

if TYPE_CHECKING:
    from lancegate import client

Session: TypeAlias = "client.Session"  # for annotations, which must not load the client

PATIENCE_SECONDS = 60  # how long to keep polling a server that may be restarting
EXIT_CANCELED = 3

wait_option = click.option("--wait/--no-wait", default=True, help="Follow the job to its end, or only print its id.")


def named_value(pair: str) -> tuple[str, Any]:
    """Parse ``NAME=VALUE``. The value is read as JSON if it can be, and otherwise as text."""
    from lancegate.core.json_text import parse_json  # it loads Django

    name, equals, text = pair.partition("=")
    if not equals:
        raise click.UsageError(f"{pair!r} is not NAME=VALUE.")
    try:
        return name, parse_json(text)
    except InvalidInput:
        return name, text


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def printable(text: str) -> str:
    """Escape control characters, so that stored text cannot drive the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Add ``--url`` and ``--key``, and pass the command a session first. An error of the client ends the command."""

    @click.option(
        "--url", envvar="LANCEGATE_URL", default="http://127.0.0.1:8400", show_default=True, help="Or LANCEGATE_URL."
    )
    @click.option("--key", envvar="LANCEGATE_KEY", required=True, help="An API key. Or LANCEGATE_KEY.")
    @functools.wraps(command)
    def run(url: str, key: str, catalog: str = DEFAULT_CATALOG, session: str | None = None, **given: Any) -> None:
        from httpx import InvalidURL

        from lancegate.client import ClientError, Session

        if not (key.strip().isascii() and key.strip().isprintable()):
            raise click.UsageError("The API key holds characters that no key has.")
        try:
            with Session(url, key, catalog=catalog, name=session) as opened:
                command(opened, **given)
        except InvalidURL as error:
            raise click.UsageError(f"{url!r} is not a URL: {error}") from error
        except ClientError as error:
            raise click.ClickException(str(error)) from error

    return run


def run_job(session: Session, kind: str, table: str, options: Mapping[str, Any], *, wait: bool) -> None:
    job = session.request("POST", "jobs", json={"kind": kind, "table": table, "options": options})
    report(session, job["id"], wait=wait)


def report(session: Session, job_id: str, *, wait: bool = True) -> None:
    """Print the job's result as JSON, or without ``wait`` its id. Exit with 1 if it failed, and 3 if canceled."""
    if not wait:
        return click.echo(job_id)
    echo_json(succeeded(session, job_id)["result"])


def succeeded(session: Session, job_id: str) -> dict[str, Any]:
    """Wait for the job, and return it if it succeeds. Otherwise exit as ``report`` does."""
    job = ended(session, job_id, progress=True)
    if job["state"] == "canceled":
        click.echo(f"The job {job_id} was canceled.", err=True)
        sys.exit(EXIT_CANCELED)
    if job["state"] == "failed":
        raise click.ClickException(job["error"] or f"The job {job_id} failed.")
    return job


def ended(session: Session, job_id: str, *, progress: bool) -> dict[str, Any]:
    """Wait for the job to end in any way, and return it."""
    from lancegate.client import JobFailed

    try:
        return session.wait(job_id, progress=progress, patience=PATIENCE_SECONDS)
    except JobFailed as failure:
        return failure.job
    except KeyboardInterrupt:
        click.echo(f"The job goes on. To stop it: lancegate jobs cancel {job_id}", err=True)
        sys.exit(130)
