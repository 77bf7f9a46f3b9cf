"""The one call that commits a transaction, and the one way to learn later whether an interrupted commit landed.

Whoever may need to know gives the commit a property, and notes the version before it. ``find`` looks for that property.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import lance

from lancegate.core.errors import ConcurrentModification, InvalidInput, LancegateError
from lancegate.core.processes import fences
from lancegate.engine.failures import is_lance_failure, own_words, translated
from lancegate.engine.snapshots import Snapshot

AUTHOR = "lancegate.user"
REQUESTS = "lancegate.request"  # a line of JSON for each request that the commit carries out

Counts = Mapping[str, int]  # of the rows that are inserted, updated and deleted
Properties = Mapping[str, str]

_LOST_RACE = re.compile(r"[Cc]ommit conflict|Incompatible transaction|Too many concurrent writers")
_requests: ContextVar[Mapping[str, Counts | None] | None] = ContextVar("requests", default=None)


@dataclass(frozen=True)
class Written:
    version: int
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    deferred: int = 0  # rows that are durable, but in no version yet


@contextmanager
def writing(fault: type[LancegateError] = InvalidInput) -> Iterator[None]:
    """Wrap each call that changes a table in this. It is ``translated``, but first checks that our locks still hold,
    and raises ``ConcurrentModification`` for a lost race, in which nothing was committed."""
    fences.check()
    with translated(fault):
        try:
            yield
        except Exception as error:
            if is_lance_failure(error) and _LOST_RACE.search(own_words(error)):
                raise ConcurrentModification("Another program changed the table meanwhile. Try again.") from error
            raise


@contextmanager
def naming(requests: Mapping[str, Counts | None]) -> Iterator[None]:
    """A commit in the block names these requests, each with its own counts or else with those of the whole commit."""
    token = _requests.set(requests)
    try:
        yield
    finally:
        _requests.reset(token)


def properties(author: str, counts: Counts | None = None) -> dict[str, str]:
    """The properties that each of our commits carries. One that creates or overwrites a table needs no counts."""
    lines = [json.dumps({"digest": name, "counts": own or counts}) for name, own in (_requests.get() or {}).items()]
    return {AUTHOR: author, **({REQUESTS: "\n".join(lines)} if lines else {})}


def commit(
    target: lance.LanceDataset | str,
    transaction: lance.Transaction,
    author: str,
    counts: Counts | None = None,
    *,
    fault: type[LancegateError] = InvalidInput,
    **options: Any,
) -> int:
    """Returns the new version. ``options`` go to Lance."""
    transaction.transaction_properties = {**(transaction.transaction_properties or {}), **properties(author, counts)}
    with writing(fault):
        return lance.LanceDataset.commit(target, transaction, **options).version


def commit_by(snapshot: Snapshot, call: Callable[[lance.LanceDataset], object]) -> int:
    """Make a call in which Lance commits by itself, with none of our properties. Returns the new version."""
    dataset = snapshot.own_dataset()
    with writing():
        call(dataset)
    return dataset.version


def commit_nothing(snapshot: Snapshot, author: str) -> int:
    return commit(snapshot.own_dataset(), lance.Transaction(snapshot.version, lance.LanceOperation.Append([])), author)


@dataclass(frozen=True)
class Landed:
    version: int
    properties: Properties


class Undecided(Exception):
    """No such commit is among the versions that are left, but a vacuum has removed some."""


def find(
    snapshot: Snapshot, after: int, is_wanted: Callable[[Properties], object], *, newest: bool = False
) -> Landed | None:
    """The first or the newest commit with such properties after that version. None if there certainly was none."""
    left = [number for number in snapshot.versions() if after < number <= snapshot.version]
    with translated():  # an unreadable version must not be mistaken for somebody else's commit
        for number in sorted(left, reverse=newest):
            found: lance.Transaction | None = snapshot.dataset.read_transaction(number)
            if is_wanted(noted := (found and found.transaction_properties) or {}):
                return Landed(number, noted)
    if len(left) < snapshot.version - after:
        raise Undecided
    return None


def find_request(snapshot: Snapshot, after: int, name: str) -> Written | None:
    """As ``find``: what the commit that names this request wrote for it."""
    if not (landed := find(snapshot, after, lambda noted: json.dumps(name) in noted.get(REQUESTS, ""))):
        return None
    lines = map(json.loads, landed.properties[REQUESTS].splitlines())
    if (counts := next(line["counts"] for line in lines if line["digest"] == name)) is None:
        with translated():
            counts = {"inserted": snapshot.checkout(landed.version).count_rows()}
    return Written(landed.version, **counts)
