"""``index``, ``optimize`` and ``vacuum``, against a running server."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import click

from lancegate.site.remote import Session, echo_json, named_value, run_job, wait_option, with_session


def _on_a_table(command: Callable[..., None]) -> Callable[..., None]:
    branch = click.option("--branch", help="Instead of main.")
    return click.argument("table")(branch(with_session(command)))


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value is not False}


def _route(table: str, *rest: str) -> str:
    return "/".join(quote(part, safe="") for part in ("tables", table, "indexes", *rest))


@click.group()
def index() -> None:
    """Build, list, refresh and drop a table's indexes."""


@index.command()
@_on_a_table
@click.argument("column")
@click.option("--type", help="btree, bitmap, inverted, ivf_pq and so on. The default suits the column.")
@click.option("--name", help="The default is COLUMN_idx.")
@click.option("--metric", help="l2, cosine, dot or hamming.")
@click.option("--tokenizer", "base_tokenizer", help="For an inverted index.")
@click.option("--with-position", is_flag=True, help="Let an inverted index find phrases.")
@click.option("--set", "others", multiple=True, metavar="NAME=VALUE", help="Any other option. Repeat it.")
@wait_option
def create(session: Session, table: str, wait: bool, others: tuple[str, ...], **options: Any) -> None:
    """Build an index on COLUMN of TABLE, replacing one of the same name."""
    run_job(session, "index", table, _given(options) | dict(map(named_value, others)), wait=wait)


@index.command("list")
@_on_a_table
def list_indexes(session: Session, table: str, **query: Any) -> None:
    """Print the indexes of TABLE, and the rows that each covers, as JSON."""
    echo_json(session.request("GET", _route(table), params=_given(query))["results"])


@index.command()
@_on_a_table
@click.argument("name", required=False)
@click.option("--retrain", is_flag=True, help="Train vector indexes afresh.")
@wait_option
def refresh(session: Session, table: str, wait: bool, **options: Any) -> None:
    """Add new rows to the index NAME, or to every index of TABLE."""
    run_job(session, "refresh_indexes", table, _given(options), wait=wait)


@index.command()
@_on_a_table
@click.argument("name")
def drop(session: Session, table: str, name: str, **query: Any) -> None:
    """Drop the index NAME of TABLE."""
    session.request("DELETE", _route(table, name), params=_given(query))


@click.command()
@_on_a_table
@click.option("--target-rows-per-fragment", type=int)
@click.option(
    "--materialize-deletions-threshold", type=float, help="Rewrite a fragment past this share of deleted rows."
)
@click.option("--window-hours", type=float, help="Rewrite only fragments committed this recently.")
@click.option("--window-cooldown-minutes", type=float, help="Leave fragments committed this recently.")
@click.option("--min-input-files", type=int, help="Leave a group of fewer fragments.")
@click.option("--defer-index-remap", is_flag=True, help="Do not rewrite indexes now.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and change nothing.")
@wait_option
def optimize(session: Session, table: str, wait: bool, **options: Any) -> None:
    """Merge the small fragments of TABLE, and leave out its deleted rows."""
    run_job(session, "optimize", table, _given(options), wait=wait)


@click.command()
@_on_a_table
@click.option("--older-than-days", type=float, help="The default is 7, or 0 with --retain-last.")
@click.option("--retain-last", type=int, help="Keep this many of the newest versions.")
@click.option("--grace-minutes", type=float, help="Keep a version for this long after another has replaced it.")
@click.option("--dry-run", is_flag=True, help="Print what would go, and change nothing.")
@wait_option
def vacuum(session: Session, table: str, wait: bool, **options: Any) -> None:
    """Delete old versions of TABLE for good, except those that a tag, a branch or a clone needs."""
    run_job(session, "vacuum", table, _given(options), wait=wait)


commands = [index, optimize, vacuum]
