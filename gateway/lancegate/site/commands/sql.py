"""``sql``: statements against a running server."""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

import click

from lancegate.site.remote import Session, echo_json, named_value, printable, with_session

_STATEMENT = re.compile(r"""(?:[^;'"`/-]|'[^']*'|"[^"]*"|`[^`]*`|--.*|/\*[\s\S]*?\*/|/(?!\*)|-)*+;""")
_COMMENT = re.compile(r"--.*|/\*[\s\S]*?\*/")
_UPKEEP = re.compile(r"\s*(OPTIMIZE|VACUUM|EXPIRE|CHECKPOINT|CREATE\s+(OR\s+REPLACE\s+)?INDEX)\b", re.IGNORECASE)


@click.command()
@click.argument("statements", nargs=-1)
@click.option("--format", "form", default="table", type=click.Choice(["table", "csv", "jsonl", "parquet"]))
@click.option("--parameter", "-p", "pairs", multiple=True, metavar="NAME=VALUE", help="For $NAME. JSON, or else text.")
@click.option("--catalog", default="lance", show_default=True, help="Where short names are looked up.")
@click.option("--session", help="A session's name, to keep a SET from one command to the next.")
@with_session
def sql(session: Session, statements: tuple[str, ...], form: str, pairs: tuple[str, ...]) -> None:
    """Run SQL statements in one session. With none given, read them from standard input, each ended by a semicolon."""
    from lancegate.client import ClientError

    parameters = dict(map(named_value, pairs))
    is_interactive = not statements and sys.stdin.isatty()
    lines = (f"{each}\n;" for each in statements) if statements else _typed() if is_interactive else iter(sys.stdin)
    for statement in _split(lines):
        try:
            _run(session, statement, parameters, form)
        except ClientError as error:
            if not is_interactive:
                raise
            click.echo(f"Error: {error}", err=True)


def _typed() -> Iterator[str]:
    import readline  # noqa: F401  (it gives ``input`` editing and history)

    try:
        while True:
            yield input("sql> ") + "\n"
    except EOFError:
        click.echo()


def _split(lines: Iterator[str]) -> Iterator[str]:
    """Yield each statement as soon as its semicolon has been read."""
    held = ""
    for line in lines:
        held += line
        while ";" in line and (found := _STATEMENT.match(held)):
            held = held[found.end() :]
            if _COMMENT.sub("", found[0][:-1]).strip():
                yield found[0].strip()
    if _COMMENT.sub("", held).strip():
        yield held.strip()


def _run(session: Session, statement: str, parameters: dict[str, Any], form: str) -> None:
    from lancegate.core.arrow.cells import json_values

    if form != "table":
        session.export(statement, sys.stdout.buffer, form, parameters)
    elif _UPKEEP.match(_COMMENT.sub("", statement)):
        echo_json(session.execute(statement, parameters, progress=sys.stderr.isatty()))
    else:
        table = session.sql(statement, parameters)
        columns = [
            [_cell(name), *map(_cell, json_values(each))]
            for name, each in zip(table.column_names, table.columns, strict=True)
        ]
        widths = [max(map(len, column)) for column in columns]
        header, *rows = list(zip(*columns, strict=True)) or [()]
        for row in (header, ["-" * width for width in widths], *rows):
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: Any) -> str:
    text = value if isinstance(value, str) else "NULL" if value is None else json.dumps(value, ensure_ascii=False)
    return printable(text)


commands = [sql]
