"""Puts each record into a sink's table or its dead-letter table, exactly once.

No commit spans two tables, so dead letters go first. Their note lists the offsets that the table's own note has not
passed yet, and a run that reads those again after a crash leaves them out.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput, TableNotFound
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.transfers import committed_offsets, row_validation
from lancegate.door.transfers.committed_offsets import Mark
from lancegate.records.audit import log
from lancegate.records.jobs import owners
from lancegate.records.sinks.models import Edge, Mode, Sink
from lancegate.services.transfers.sinks.decoding import Decoder
from lancegate.services.transfers.sinks.topics import BrokerTrouble, Record, Source

WAY_IN = "sink"
TEXT_BYTES = 1000
DEAD_LETTERS = pa.schema(
    {
        "sink": pa.string(),
        "topic": pa.string(),
        "kafka_partition": pa.int32(),
        "kafka_offset": pa.int64(),
        "reason": pa.string(),
        "text": pa.string(),
        "key": pa.large_binary(),
        "value": pa.large_binary(),
        "produced_at": pa.timestamp("ms", "UTC"),
        "rejected_at": pa.timestamp("ms", "UTC"),
    }
)


def open_target(caller: Caller, sink: Sink, *, for_dead_letters: bool = False) -> OpenTable:
    table_id, saved_name = sink.table_id, sink.table_name
    if for_dead_letters:
        table_id, saved_name = sink.dead_letter_table_id, sink.dead_letter_table_name
    name = owners.name_now(table_id)
    upserts = sink.mode == Mode.UPSERT and table_id == sink.table_id
    also = [Action.UPDATE, Action.SELECT] if upserts else []
    table = name and open_table(caller, TableRef.parse(name), Action.INSERT, also=also, detail=f"sink {sink}")
    if not table or table.id != table_id:
        raise TableNotFound(f"The table {saved_name} has been dropped.")
    if upserts:
        committed_offsets.check_upsert(table)
    return table


def still_ahead(dead: Mark, offsets: Mapping[str, int]) -> dict[str, list[int]]:
    """The offsets of the dead letters already written that a reader resuming at ``offsets`` would see again."""
    listed = dead.note.get("ahead", {}).items()
    ahead = {partition: [each for each in own if each >= offsets.get(partition, 0)] for partition, own in listed}
    return {partition: own for partition, own in ahead.items() if own}


class Delivery:
    """One run's view of the offsets in the sink's two tables. After an error, make a new one and read from there."""

    @log.attempting()
    def __init__(self, sink: Sink) -> None:
        self._sink, self._decoder = sink, Decoder(sink.client)
        self._mark = committed_offsets.read(self._table(), sink.id)
        self._dead = committed_offsets.read(self._dead_letter_table(), sink.id)

    @property
    def offsets(self) -> dict[str, int]:
        return dict(self._mark.note.get("offsets", {}))

    def tie_to(self, source: Source) -> None:
        """Refuse a cluster or topic other than the one that the offsets came from.

        If no source is recorded for the offsets yet, record this one.
        """
        own = self._mark.note.get("source", {})
        for kind, known in own.items():
            if kind not in source:
                raise BrokerTrouble(f"Cannot read the topic {self._sink.topic}: the brokers give no id of the {kind}.")
            if source[kind] != known:
                cause = "These brokers are another cluster" if kind == "cluster" else "The topic has been made anew"
                raise Conflict(
                    f"{cause}: the sink's offsets are from the {kind} {known}, and not from {source[kind]}. "
                    "To read this one, stop the sink and move its offsets."
                )
        if source != own:
            with log.attempting():
                note = self._mark.note | {"source": source}
                self._mark = committed_offsets.move(self._table(), self._sink.id, self._mark, note)

    @log.attempting()
    def adopt(self, ranges: Mapping[str, tuple[int, int]]) -> None:
        """Record the start offsets of new partitions. Only those found in the first discovery can start at the end."""
        at_end = self._mark.note.get("from", self._sink.start_from) == Edge.LATEST
        starts = {partition: end if at_end else first for partition, (first, end) in ranges.items()}
        if starts.keys() - self.offsets.keys():
            note = self._mark.note | {"offsets": starts | self.offsets, "from": Edge.EARLIEST.value}
            self._mark = committed_offsets.move(self._table(), self._sink.id, self._mark, note)

    def commit(self, records: Sequence[Record], positions: Mapping[str, int]) -> None:
        try:
            self._commit(records, positions, trial=False)
        except (InvalidInput, committed_offsets.RepeatedKey):
            # Lance refused a value, or the schema changed or a key appeared just now.
            self._commit(records, positions, trial=True)

    @log.attempting()
    def _commit(self, records: Sequence[Record], positions: Mapping[str, int], *, trial: bool) -> None:
        sink, table = self._sink, self._table()
        objects, refused = self._parsed(records, table.stored_schema)
        upsert = sink.mode == Mode.UPSERT
        validated = row_validation.validate(
            table, objects, ignore_unknown=sink.ignore_unknown_fields, trial=trial, upsert=upsert
        )
        if refused := refused | validated.refused:
            self._reject([(records[number], reason) for number, reason in sorted(refused.items())])
        count = self._mark.note.get("rows", 0) + len(objects) - len(validated.refused)
        note = self._mark.note | {"topic": sink.topic, "offsets": self.offsets | dict(positions), "rows": count}
        self._mark = committed_offsets.append(table, sink.id, validated.rows, self._mark, note, upsert=upsert)

    def _parsed(self, records: Sequence[Record], schema: pa.Schema) -> tuple[dict[int, dict[str, Any]], dict[int, str]]:
        """The records that hold a JSON object, and why others do not, by their number in the batch."""
        done = {(partition, each) for partition, own in self._ahead().items() for each in own}
        objects, refused = {}, {}
        for number, record in enumerate(records):
            if (record.partition, record.offset) in done:
                continue
            try:
                if (found := self._object(record, schema)) is not None:
                    objects[number] = found
            except InvalidInput as error:
                refused[number] = error.message
        return objects, refused

    def _ahead(self) -> dict[str, list[int]]:
        is_same_topic = self._dead.note.get("source", {}).items() <= self._mark.note.get("source", {}).items()
        return still_ahead(self._dead, self.offsets) if is_same_topic else {}

    def _object(self, record: Record, schema: pa.Schema) -> dict[str, Any] | None:
        if record.problem is not None:
            raise InvalidInput(record.problem)
        if record.value is None:
            if self._sink.skip_tombstones:
                return None
            raise InvalidInput("The record is a tombstone: it has no value.")
        if not isinstance(found := self._decoder.decode(record, schema), dict):
            raise InvalidInput("The record is not a JSON object.")
        return found

    def _reject(self, refused: Sequence[tuple[Record, str]]) -> None:
        ahead, now, letters = self._ahead(), timezone.now(), []
        for record, reason in refused:
            ahead.setdefault(record.partition, []).append(record.offset)
            letters.append(
                {
                    "sink": self._sink.name,
                    "topic": self._sink.topic,
                    "kafka_partition": int(record.partition),
                    "kafka_offset": record.offset,
                    "reason": reason,
                    "text": None if record.value is None else record.value[:TEXT_BYTES].decode(errors="replace"),
                    "key": record.key,
                    "value": record.value,
                    "produced_at": record.timestamp,
                    "rejected_at": now,
                }
            )
        count = self._dead.note.get("rows", 0) + len(letters)
        note = {"ahead": ahead, "rows": count, "source": self._mark.note.get("source", {})}
        rows = pa.Table.from_pylist(letters, DEAD_LETTERS)
        self._dead = committed_offsets.append(self._dead_letter_table(), self._sink.id, rows, self._dead, note)

    def _table(self) -> OpenTable:
        return open_target(self._owner(), self._sink)

    def _dead_letter_table(self) -> OpenTable:
        return open_target(self._owner(), self._sink, for_dead_letters=True)

    def _owner(self) -> Caller:
        """The user who last saved the sink, as a caller. Raises if they may no longer manage sinks."""
        if (saved := Sink.objects.filter(id=self._sink.id).only("user", "user_id").first()) is None:
            raise committed_offsets.Superseded
        caller = owners.acting_as_owner(saved, WAY_IN)
        decisions.check(caller, Action.MANAGE_CATALOGS, None, f"sink {self._sink}")
        return caller
