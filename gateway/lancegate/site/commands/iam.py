"""``iam``: a running server's users, groups and policies as a file."""

import sys
from typing import Any, TextIO

import click

from lancegate.site.remote import Session, echo_json, printable, with_session

EXIT_CHANGES = 3

_file = click.argument("file", type=click.File(encoding="utf-8-sig"))
_prune = click.option("--prune", is_flag=True, help="Also delete what is missing from the file's sections.")


@click.group()
def iam() -> None:
    """Keep users, groups and policies in a file."""


@iam.command()
@with_session
def export(session: Session) -> None:
    """Print them as YAML, with no password or key."""
    click.echo(session.call("GET", "/api/v1/iam/export").content, nl=False)


@iam.command()
@with_session
@_file
@_prune
@click.option("--check", is_flag=True, help=f"Exit with {EXIT_CHANGES} if the server differs from the file.")
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
def plan(session: Session, file: TextIO, prune: bool, check: bool, as_json: bool) -> None:
    """Say what FILE would change, and who would gain and lose what."""
    planned = session.request("POST", "iam/plan", json=_body(file, prune))
    (echo_json if as_json else _show)(planned)
    if check and planned["changes"]:
        sys.exit(EXIT_CHANGES)


@iam.command()
@with_session
@_file
@_prune
@click.option("--yes", is_flag=True, help="Do not ask first.")
def apply(session: Session, file: TextIO, prune: bool, yes: bool) -> None:
    """Show the plan for FILE, and then make all of its changes or none."""
    body = _body(file, prune)
    reply = session.call("POST", "/api/v1/iam/plan", json=body)
    _show(planned := reply.json())
    if planned["changes"]:
        if not yes:
            click.confirm("Apply this?", abort=True)
        session.request("POST", "iam/apply", json=body, headers={"if-match": reply.headers["etag"]})
        click.echo("Applied.")


def _body(file: TextIO, prune: bool) -> dict[str, Any]:
    try:
        return {"file": file.read(), "prune": prune}
    except UnicodeDecodeError as error:
        raise click.ClickException(f"{file.name} is not UTF-8 text.") from error


def _show(planned: dict[str, Any]) -> None:
    lines = []
    for change in planned["changes"]:
        lines += [f"{change['verb'].title()} the {change['kind']} {change['name']}"]
        lines += [*(f"  {line}" for line in change["diff"]), ""]
    for effect in planned["effects"]:
        lines += [", ".join(effect["users"]), *(f"  on {resource}" for resource in effect["resources"])]
        lines += [f"    {verb} {', '.join(effect[verb])}" for verb in ("gains", "loses") if effect[verb]]
        lines += [*(f"    {change}" for change in effect["changes"]), ""]
    if not planned["effects"]:
        lines.append("Nobody gains or loses anything." if planned["changes"] else "There is nothing to change.")
    for line in lines[:-1] if planned["effects"] else lines:
        click.echo(printable(line))


commands = [iam]
