"""Reads a topic from offsets that the caller keeps. It joins no consumer group and stores nothing in Kafka."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lancegate.core.errors import Conflict, Unavailable
from lancegate.records.sinks.models import Sink
from lancegate.services.transfers.sinks import client

ASK_SECONDS = 3
_SCHEMA_HEADER = "__value_schema_id"
_LAST_MILLISECOND = 253_402_300_799_999  # of the year 9999


@dataclass(frozen=True, slots=True)
class Record:
    partition: str  # as text, since it is a key in JSON
    offset: int
    timestamp: int | None = None
    key: bytes | None = None
    value: bytes | None = None
    problem: str | None = None
    schema_header: bytes | None = None  # a producer can put the schema's id here, and not before the value


Source = dict[str, str]  # the ids of the "cluster" and of the "topic", as far as the brokers tell them


class BrokerTrouble(Unavailable):
    """A broker error that librdkafka keeps retrying by itself."""


class Topic:
    """``positions`` has the next offset of each partition that is being read."""

    def __init__(self, sink: Sink) -> None:
        self._name, self._kafka, self._cause = sink.topic, client.driver(), ""
        self.positions: dict[str, int] = {}
        self.failure: Conflict | None = None  # once it is set, nothing more is read
        own = {"bootstrap.servers": ",".join(sink.brokers), "error_cb": self._note_cause}
        self._consumer = client.consumer(sink.client, own)
        self._admin = client.admin(sink.client, {"bootstrap.servers": own["bootstrap.servers"]})

    def close(self) -> None:
        self._consumer.close()
        del self._admin

    def source(self) -> Source:
        """The current cluster and topic ids. If either were replaced, librdkafka would read on at the same offsets."""
        with self._asking():
            cluster, topic_id = self._metadata(), None
            if cluster.controller_id in cluster.brokers:  # librdkafka asks no other broker
                asked = self._kafka.TopicCollection([self._name])
                answers = self._admin.describe_topics(asked, request_timeout=ASK_SECONDS)
                topic_id = answers[self._name].result().topic_id
        ids = {"cluster": cluster.cluster_id, "topic": topic_id and str(topic_id).strip("A") and str(topic_id)}
        return {kind: known for kind, known in ids.items() if known}  # before Kafka 2.8, a topic's id is all zeros

    def _metadata(self) -> Any:
        cluster = self._consumer.list_topics(self._name, timeout=ASK_SECONDS)
        self._cause = ""
        if (error := cluster.topics[self._name].error) is not None:
            raise self._kafka.KafkaException(error)
        return cluster

    def new_partitions(self) -> dict[str, tuple[int, int]]:
        """The first offset and the end of each partition that is not being read yet."""
        with self._asking():
            found = self._metadata().topics[self._name]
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
        """The end offset of each partition, as of its last fetch."""
        known = {each: self._consumer.get_watermark_offsets(self._at(each), cached=True)[1] for each in self.positions}
        return {partition: end for partition, end in known.items() if end >= 0}

    def read(self, most: int, seconds: float) -> list[Record]:
        records = []
        for message in self._consumer.consume(most, seconds):
            partition, offset, error = str(message.partition()), message.offset(), message.error()
            if error is None:
                time = message.timestamp()[1]
                time = time if 0 <= time <= _LAST_MILLISECOND else None
                header = _schema_header(message)
                records.append(Record(partition, offset, time, message.key(), message.value(), schema_header=header))
                self.positions[partition] = offset + 1
            elif error.code() == self._kafka.KafkaError._PARTITION_EOF:  # noqa: SLF001
                # The marker that ends a transaction has an offset, but is never delivered.
                self.positions[partition] = max(self.positions[partition], offset)
            elif error.str().startswith("FindCoordinator"):
                continue  # every consumer looks for its group's coordinator, but this one has no use for it
            else:
                self.failure = Conflict(f"Cannot read the topic {self._name}: {error.str()}")
                break
        return records

    def _at(self, partition: str, *offset: int) -> Any:
        return self._kafka.TopicPartition(self._name, int(partition), *offset)

    def _note_cause(self, error: Any) -> None:
        """Keep the cause, such as a refused connection or a wrong password.

        The request itself says only "timed out".
        """
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:  # noqa: SLF001
            self._cause = error.str()

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except self._kafka.KafkaException as error:
            raise BrokerTrouble(f"Cannot read the topic {self._name}: {self._cause or error.args[0].str()}") from None


def _schema_header(message: Any) -> bytes | None:
    try:
        return dict(message.headers() or ()).get(_SCHEMA_HEADER)
    except (UnicodeDecodeError, SystemError):  # the driver's answers to a header whose name is not text
        return None
