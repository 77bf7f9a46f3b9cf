"""``jobs``: lists, follows, cancels and retries the jobs of a running server."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl, urlsplit
from uuid import UUID

import click

from lancegate.site.remote import Session, echo_json, ended, report, wait_option, with_session

STATES = ["queued", "running", "succeeded", "failed", "canceled"]

job_argument = click.argument("job", type=click.UUID)


@click.group(invoke_without_command=True)
@click.pass_context
def jobs(context: click.Context) -> None:
    """List, follow, cancel or retry a running server's jobs. Alone, it lists the newest."""
    if context.invoked_subcommand is None:
        with list_jobs.make_context("list", [], context) as listing:
            list_jobs.invoke(listing)


@jobs.command("list")
@with_session
@click.option("--table")
@click.option("--kind")
@click.option("--state", type=click.Choice(STATES))
@click.option("--user")
@click.option("--limit", default=20, show_default=True, type=click.IntRange(1))
@click.option("--json", "as_json", is_flag=True, help="Print each job as a line of JSON.")
def list_jobs(session: Session, limit: int, as_json: bool, **wanted: str | None) -> None:
    """List jobs, newest first."""
    query = {name: value for name, value in wanted.items() if value} | {"limit": str(min(limit, 1000))}
    found = islice(_all_results(session, "jobs", query), limit)
    if as_json:
        for job in found:
            click.echo(json.dumps(job, ensure_ascii=False))
        return
    rows = [["ID", "KIND", "TABLE", "STATE", "DONE", "USER", "QUEUED (UTC)"], *map(_row, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _row(job: dict[str, Any]) -> list[str]:
    done, queued = f"{job['progress']['fraction']:.0%}", job["created_at"][:19].replace("T", " ")
    return [job["id"], job["kind"], job["table"], job["state"], done, job["user"], queued]


def _all_results(session: Session, route: str, query: dict[str, str]) -> Iterator[dict[str, Any]]:
    while True:
        page = session.request("GET", route, params=query)
        yield from page["results"]
        if not page["next"]:
            return
        # Only the position is taken from ``next``, whose host may be wrong behind a proxy.
        query = dict(parse_qsl(urlsplit(page["next"]).query))


@jobs.command()
@job_argument
@with_session
def show(session: Session, job: UUID) -> None:
    """Print a job as JSON."""
    echo_json(session.request("GET", f"jobs/{job}"))


@jobs.command()
@job_argument
@with_session
def log(session: Session, job: UUID) -> None:
    """Print a job's log."""
    for line in _all_results(session, f"jobs/{job}/log", {"limit": "1000"}):
        click.echo(f"{line['time']}  {line['text']}")


@jobs.command()
@job_argument
@with_session
def wait(session: Session, job: UUID) -> None:
    """Follow a job and print its result. The exit status is 0 if it succeeds, 1 if it fails, 3 if it is canceled."""
    report(session, str(job))


@jobs.command()
@job_argument
@with_session
def cancel(session: Session, job: UUID) -> None:
    """Stop a job. The exit status is 1 if it was too late."""
    session.request("POST", f"jobs/{job}/cancel")
    last = ended(session, str(job), progress=False)
    if last["state"] != "canceled":
        raise click.ClickException(f"The job {last['state']} before it could be stopped.")
    click.echo("Canceled.")


@jobs.command()
@job_argument
@with_session
@wait_option
def retry(session: Session, job: UUID, wait: bool) -> None:
    """Queue a failed or canceled job anew."""
    report(session, session.request("POST", f"jobs/{job}/retry")["id"], wait=wait)


commands = [jobs]
