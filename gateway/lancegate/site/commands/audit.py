"""``audit``: makes a checkpoint of a running server's log, and verifies the log against one."""

import json
from typing import IO

import click

from lancegate.site.remote import Session, echo_json, with_session


@click.group()
def audit() -> None:
    """Show that a running server's audit log has not been changed."""


@audit.command()
@with_session
def checkpoint(session: Session) -> None:
    """Seal the log so far, and print a checkpoint to keep elsewhere."""
    echo_json(session.request("POST", "audit/checkpoints"))


@audit.command()
@click.option("--checkpoint", "file", type=click.File("rb"), help="A checkpoint, or a batch that the server sent on.")
@with_session
def verify(session: Session, file: IO[bytes] | None) -> None:
    """Check every sealed record. The exit status is 1 if the log is not intact."""
    try:
        kept = json.load(file) if file else {}
    except ValueError as error:
        raise click.UsageError(f"The checkpoint is not JSON: {error}") from error
    is_batch = isinstance(kept, dict) and "checkpoint" in kept
    body = {"checkpoint": kept["checkpoint"] if is_batch else kept} if file else {}
    verdict = session.request("POST", "audit/verify", json=body)
    if not verdict["intact"]:
        raise click.ClickException(f"The log is not intact. {verdict['problem']}")
    click.echo("The log is intact." if file else "The log agrees with its seals. Give --checkpoint to check those too.")
    click.echo(
        "Records: {checked} checked, {erased} with an erased key, {expired} expired, {unsealed} not yet sealed.".format(
            **verdict
        ),
        err=True,
    )


commands = [audit]
