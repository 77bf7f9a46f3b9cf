"""Reads a topic from offsets that the caller keeps. It joins no consumer group and stores nothing in Kafka."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lancegate.core.errors import Conflict, Unavailable
from lancegate.records.sinks.models import Sink
from lancegate.services.transfers.sinks import client

ASK_SECONDS = 3
_LAST_MILLISECOND = 253_402_300_799_999  # of the year 9999


@dataclass(frozen=True, slots=True)
class Record:
    partition: str  # as text, since it is a key in JSON
    offset: int
    timestamp: int | None = None
    key: bytes | None = None
    value: bytes | None = None
    problem: str | None = None


class BrokerTrouble(Unavailable):
    """librdkafka goes on trying by itself."""


class Topic:
    """``positions`` has the next offset of each partition that is being read."""

    def __init__(self, sink: Sink) -> None:
        self._name, self._kafka, self._cause = sink.topic, client.driver(), ""
        self.positions: dict[str, int] = {}
        self.failure: Conflict | None = None  # after which nothing more is read
        own = {"bootstrap.servers": ",".join(sink.brokers), "error_cb": self._note_cause}
        self._consumer = client.consumer(sink.client, own)

    def close(self) -> None:
        self._consumer.close()

    def new_partitions(self) -> dict[str, tuple[int, int]]:
        """The first offset and the end of each partition that is not being read yet."""
        with self._asking():
            found = self._consumer.list_topics(self._name, timeout=ASK_SECONDS).topics[self._name]
            self._cause = ""
            if found.error is not None:
                raise self._kafka.KafkaException(found.error)
            new = [str(number) for number in found.partitions if str(number) not in self.positions]
            ranges = {each: self._consumer.get_watermark_offsets(self._at(each), ASK_SECONDS) for each in new}
        if None in ranges.values():
            raise BrokerTrouble(f"Cannot read the topic {self._name}: a partition's leader does not answer.")
        return ranges

    def begin(self, offsets: Mapping[str, int]) -> None:
        with self._asking():
            self._consumer.incremental_assign([self._at(partition, offset) for partition, offset in offsets.items()])
        self.positions |= offsets

    def ends(self) -> dict[str, int]:
        """As the last fetch from each partition told."""
        known = {each: self._consumer.get_watermark_offsets(self._at(each), cached=True)[1] for each in self.positions}
        return {partition: end for partition, end in known.items() if end >= 0}

    def read(self, most: int, seconds: float) -> list[Record]:
        records = []
        for message in self._consumer.consume(most, seconds):
            partition, offset, error = str(message.partition()), message.offset(), message.error()
            if error is None:
                time = message.timestamp()[1]
                time = time if 0 <= time <= _LAST_MILLISECOND else None
                records.append(Record(partition, offset, time, message.key(), message.value()))
                self.positions[partition] = offset + 1
            elif error.code() == self._kafka.KafkaError._PARTITION_EOF:  # noqa: SLF001
                # The marker that ends a transaction has an offset, but is never delivered.
                self.positions[partition] = max(self.positions[partition], offset)
            else:
                self.failure = Conflict(f"Cannot read the topic {self._name}: {error.str()}")
                break
        return records

    def _at(self, partition: str, *offset: int) -> Any:
        return self._kafka.TopicPartition(self._name, int(partition), *offset)

    def _note_cause(self, error: Any) -> None:
        """A request that fails says only that it timed out. This tells of a refused connection or a wrong password."""
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:  # noqa: SLF001
            self._cause = error.str()

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except self._kafka.KafkaException as error:
            raise BrokerTrouble(f"Cannot read the topic {self._name}: {self._cause or error.args[0].str()}") from None
