"""Opens a table at the point in its history that VERSION AS OF or TIMESTAMP AS OF names."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.errors import BranchNotFound, InvalidInput, TagNotFound, VersionNotFound
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.versions import MAIN
from lancegate.door.access import decisions, metadata
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.versions import references
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor, Script, Tokens, word_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read_point(context: Context, script: Script, clause: Tokens, run: Callable[[Context, str], Rows]) -> object:
    """The value of a VERSION AS OF or TIMESTAMP AS OF clause, in the form that ``open_at`` takes.

    ``run`` gives a query's rows, as a time may be any expression.
    """
    kind, _, _, *value = clause[word_of(clause[0]) == "FOR" :]
    if word_of(kind) == "VERSION":
        return context.read_constant(Cursor(script, value))
    if (key := (script.source(value), context.run)) not in context.moments:  # so that now() is read once
        (batch,) = run(context, f"SELECT CAST(({key[0]}) AS TIMESTAMP WITH TIME ZONE)").batches
        try:
            context.moments[key] = _EPOCH + timedelta(microseconds=_microseconds(batch[0]))
        except (TypeError, OverflowError):
            raise InvalidInput("TIMESTAMP AS OF takes a time from the year 1 to 9999, and no null.") from None
    return context.moments[key]


def _microseconds(times: pa.Array) -> int:
    return int(times.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())[0].as_py())


def open_at(context: Context, ref: TableRef, point: object, *, unrestricted: bool = False) -> OpenTable:
    """Open the table at ``point``: a version of main, a tag, a branch or a time."""

    def opened(at: At) -> OpenTable:
        return open_table(context.caller, ref, Action.SELECT, at, unrestricted=unrestricted, detail="sql")

    if isinstance(point, datetime):
        if (version := metadata.version_at(opened(LATEST), point)) is None:
            raise VersionNotFound(f"{ref} had no version at {point.isoformat()}, or a vacuum has removed it.")
        return opened(At(version))
    if isinstance(point, int) and not isinstance(point, bool):
        return opened(At(point))
    if not isinstance(point, str):
        raise InvalidInput(f"VERSION AS OF takes a whole number or the name of a tag or branch, not {point!r}.")
    kind, _, name = point.partition(":")  # no tag or branch has a colon in its name
    if name and kind in ("tag", "branch"):
        branch, _, number = name.partition(":")
        if kind == "branch" and number.isascii() and number.isdigit() and len(number) < 19:
            return opened(At(int(number), branch=branch))
        return opened(At(tag=name) if kind == "tag" else At(branch=name))
    is_number = point.isascii() and point.isdigit() and len(point) < 19
    if decisions.evaluate(context.caller, Action.SELECT, ref).hides_history:  # then no tag is looked for
        with suppress(BranchNotFound):
            return opened(At(branch=point))
        return opened(At(int(point)) if is_number else At(tag=point))
    try:
        tagged = opened(At(tag=point))
    except TagNotFound:
        try:
            return opened(At(branch=point))
        except BranchNotFound:
            if is_number:
                return opened(At(int(point)))
            raise VersionNotFound(f"{ref} has no tag or branch {point[:200]!r}.") from None
    if point == MAIN or any(branch.name == point for branch in references.list_branches(tagged)):
        raise InvalidInput(f"{ref} has both a tag and a branch {point!r}. Write 'tag:{point}' or 'branch:{point}'.")
    return tagged
