"""Making, changing, starting and stopping sinks. All of it needs ``catalog:Manage``."""

import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from lancegate.core.actions import Action
from lancegate.core.arrow import conforming
from lancegate.core.caller import Caller
from lancegate.core.errors import AlreadyExists, Conflict, InvalidInput, LancegateError, TableNotFound
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import lifecycle
from lancegate.door.transfers import committed_offsets, dead_letters
from lancegate.door.transfers.committed_offsets import Mark
from lancegate.door.versions import protection
from lancegate.records import row_states
from lancegate.records.jobs import owners
from lancegate.records.sinks.models import CommittedOffsets, Edge, Sink
from lancegate.services.naming import check_name, named, taking, to_manage
from lancegate.services.transfers.sinks import client, delivery

MAX_COMMIT_ROWS = 100_000
COMMIT_SECONDS = (0.1, 3600)
STOP_WAIT_SECONDS = 10


@dataclass(frozen=True)
class Partition:
    partition: int
    offset: int | None
    end_offset: int | None
    lag: int | None


@dataclass(frozen=True)
class Status:
    sink: Sink
    table: str
    dead_letter_table: str
    client: dict[str, str]
    rows: int
    dead_letters: int
    committed_at: datetime | None
    lag: int | None
    partitions: list[Partition]


def list_sinks(caller: Caller) -> QuerySet[Sink]:
    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "list sinks")
    return Sink.objects.order_by("name").prefetch_related("committed_offsets")


def get_sink(caller: Caller, name: str) -> Sink:
    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, f"read the sink {name}")
    return named(Sink, name)


def statuses(sinks: Iterable[Sink]) -> list[Status]:
    sinks = list(sinks)
    owners.load_table_names({each for sink in sinks for each in (sink.table_id, sink.dead_letter_table_id)})
    return [status(sink) for sink in sinks]


def status(sink: Sink) -> Status:
    marks = {each.table_id: each for each in sink.committed_offsets.all()}
    own, dead = (marks.get(table_id, CommittedOffsets()) for table_id in (sink.table_id, sink.dead_letter_table_id))
    offsets, partitions = own.note.get("offsets", {}), []
    for number in sorted({*offsets, *sink.end_offsets}, key=int):
        offset, end = offsets.get(number), sink.end_offsets.get(number)
        partitions.append(Partition(int(number), offset, end, None if None in (offset, end) else max(end - offset, 0)))
    lags = [each.lag for each in partitions if each.lag is not None]
    return Status(
        sink=sink,
        table=owners.name_now(sink.table_id) or sink.table_name,
        dead_letter_table=owners.name_now(sink.dead_letter_table_id) or sink.dead_letter_table_name,
        client=client.shown(sink.client),
        rows=own.note.get("rows", 0),
        dead_letters=dead.note.get("rows", 0),
        committed_at=own.committed_at,
        lag=sum(lags) if lags else None,
        partitions=partitions,
    )


def create_sink(caller: Caller, name: str, *, table: str, **values: Any) -> Sink:
    """``values`` are ``topic``, ``start_from``, ``enabled`` and those of ``change_sink``."""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"create the sink {name}")
    check_name(name, "sink")
    if Sink.objects.filter(name=name).exists():
        raise AlreadyExists(f"The sink {name!r} already exists.", field="name")
    try:
        target = open_table(caller, TableRef.parse(table), Action.INSERT, detail=f"sink {name}")
    except LancegateError as error:
        error.field = "table"
        raise
    return _save(caller, Sink(name=name, table_id=target.id, table_name=str(target.ref)), values, is_new=True)


def change_sink(caller: Caller, name: str, **values: Any) -> Sink:
    """``values`` are any of ``brokers``, ``client``, ``dead_letter_table`` and the model's options."""
    return _save(caller, to_manage(caller, Sink, name, "change"), values)


def start_sink(caller: Caller, name: str) -> Sink:
    """A sink that is already running starts again at once."""
    return _save(caller, to_manage(caller, Sink, name, "start"), {"enabled": True})


def stop_sink(caller: Caller, name: str) -> Sink:
    """Waits a while for its runner to commit what it has read."""
    Sink.objects.filter(id=to_manage(caller, Sink, name, "stop").id).update(enabled=False, revision=uuid.uuid4())
    give_up = time.monotonic() + STOP_WAIT_SECONDS
    while (sink := named(Sink, name)).state == "stopping" and time.monotonic() < give_up:
        time.sleep(0.1)
    return sink


def move_sink(caller: Caller, name: str, *, to: str | None = None, offsets: Mapping[str, int] | None = None) -> Sink:
    """Set where a stopped sink resumes: at the start or end of every partition, or at these offsets of some."""
    sink = to_manage(caller, Sink, name, "move the offsets of")
    if (to is None) == (offsets is None):
        raise InvalidInput("Give either to or offsets.")
    if sink.state != "stopped":
        raise Conflict("Stop the sink before moving its offsets.")
    known = {str(each.partition) for each in status(sink).partitions}
    for partition, offset in (offsets or {}).items():
        if partition not in known:
            raise InvalidInput(f"offsets: The sink has not seen a partition {partition[:20]!r}.", field="offsets")
        if type(offset) is not int or not 0 <= offset < 2**63:
            raise InvalidInput("offsets: Each must be a whole number from 0 up.", field="offsets")
    table = delivery.open_target(caller, sink)
    dead_table = delivery.open_target(caller, sink, for_dead_letters=True)
    mark, dead = _last_certain(table, sink), _last_certain(dead_table, sink)
    old = mark.note.get("offsets", {})
    new = {} if offsets is None else old | dict(offsets)
    # A rewound partition forgets its dead letters: its records are checked again, and the topic may be a new one.
    ahead = {
        each: own for each, own in delivery.still_ahead(dead, old).items() if new.get(each, -1) >= old.get(each, 0)
    }
    committed_offsets.move(dead_table, sink.id, dead, dead.note | {"ahead": ahead})
    note = mark.note | {"offsets": new, "from": to or Edge.EARLIEST.value}
    if offsets is None or offsets.keys() >= old.keys():  # no offset is left that came from the old cluster and topic
        note["source"] = {}
    committed_offsets.move(table, sink.id, mark, note)
    Sink.objects.filter(id=sink.id).update(error="", error_since=None)
    return named(Sink, name)


def delete_sink(caller: Caller, name: str) -> None:
    row_states.delete_unchanged(caller, to_manage(caller, Sink, name, "delete"))


def _last_certain(table: OpenTable, sink: Sink) -> Mark:
    try:
        return committed_offsets.read(table, sink.id)
    except committed_offsets.InDoubt as doubt:
        return doubt.before


def _save(caller: Caller, sink: Sink, values: dict[str, Any], *, is_new: bool = False) -> Sink:
    dead_letter_table = values.pop("dead_letter_table", None)
    same_brokers = set(values.get("brokers", sink.brokers)) <= set(sink.brokers)
    given = values.get("client", client.shown(sink.client))
    values["client"] = client.stored(given, sink.client, same_brokers=same_brokers)
    vars(sink).update(values)
    client.check_source(sink.brokers, sink.topic)
    if not 1 <= sink.commit_rows <= MAX_COMMIT_ROWS:
        raise InvalidInput(f"commit_rows: Give a number from 1 to {MAX_COMMIT_ROWS:,}.", field="commit_rows")
    if not COMMIT_SECONDS[0] <= sink.commit_seconds <= COMMIT_SECONDS[1]:
        raise InvalidInput(
            "commit_seconds: Give a number from {} to {}.".format(*COMMIT_SECONDS), field="commit_seconds"
        )
    table = delivery.open_target(caller, sink)
    protection.refuse_if_protected(table)
    try:
        dead = _dead_letter_table(caller, sink, table, dead_letter_table)
    except LancegateError as error:
        error.field = "dead_letter_table"
        raise
    dead_letters.link(dead.id, table.id, table.ref)
    owners.give_to(caller, sink)
    values |= {"dead_letter_table_id": dead.id, "dead_letter_table_name": str(dead.ref), "table_name": str(table.ref)}
    values |= {"user": sink.user, "user_id": sink.user_id, "revision": uuid.uuid4(), "error": "", "error_since": None}
    vars(sink).update(values)
    if not is_new:
        with transaction.atomic():
            row_states.check_unchanged(caller, sink)
            Sink.objects.filter(id=sink.id).update(**values)
        return named(Sink, sink.name)
    with taking(sink.name, "sink"):
        sink.save()
        # Saved at creation, so that a database restored from any backup knows where to look for the sink's commits.
        for each in (table, dead):
            sink.committed_offsets.create(table_id=each.id, version=each.version)
    return sink


def _dead_letter_table(caller: Caller, sink: Sink, table: OpenTable, name: str | None) -> OpenTable:
    """Open the sink's dead-letter table, creating it if needed."""
    if not name and sink.dead_letter_table_name:
        name = owners.name_now(sink.dead_letter_table_id) or sink.dead_letter_table_name
    ref = TableRef.parse(name) if name else replace(table.ref, name=f"{table.ref.name}_dead_letters")
    if ref == table.ref:
        raise InvalidInput("Dead letters need a table of their own.")
    try:
        dead = open_table(caller, ref, Action.INSERT, detail=f"sink {sink}")
    except TableNotFound:
        lifecycle.create_table(
            caller, ref, delivery.DEAD_LETTERS.empty_table().to_reader(), lifecycle.CreateMode.EXIST_OK
        )
        dead = open_table(caller, ref, Action.INSERT, detail=f"sink {sink}")
    try:
        conforming.check_complete(conforming.target_schema(delivery.DEAD_LETTERS, dead.schema), dead.schema)
    except InvalidInput as error:
        raise InvalidInput(f"{ref} cannot hold dead letters. {error.message}") from error
    protection.refuse_if_protected(dead)
    return dead
