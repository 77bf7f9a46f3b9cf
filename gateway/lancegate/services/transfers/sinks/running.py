"""Runs each sink until it is told to stop. One that fails reports it, and starts again from its committed offsets."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from uuid import UUID

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from django.utils import timezone

from lancegate.core.errors import Conflict, LancegateError, Throttled, Unavailable
from lancegate.core.processes import fences, locks
from lancegate.door.transfers.committed_offsets import InDoubt, Superseded
from lancegate.records.sinks.models import Sink
from lancegate.services.transfers.sinks.delivery import Delivery
from lancegate.services.transfers.sinks.topics import BrokerTrouble, Record, Topic

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
STANDBY_SECONDS = 2
MAX_PAUSE_SECONDS = 30
TEND_SECONDS = 0.5
REPORT_SECONDS = 1
LAST_COMMIT_SECONDS = 60
_READ_AT_ONCE = 500


class Runner(threading.Thread):
    """Every machine starts one for each sink. One of them gets the sink's lock, and the others stand by."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(name=f"sink {sink}", daemon=True)
        self.sink, self.stopping = sink, threading.Event()
        self._leads = False
        self._reporting = threading.Lock()
        self._ends: dict[str, int] = dict(sink.end_offsets)
        self._error, self._error_since = sink.error, sink.error_since
        self._pause = 0.0

    def run(self) -> None:
        while not self.stopping.is_set():
            # The lock can be lost with a connection to the database, and is then asked for again.
            with suppress(Throttled, Superseded, Unavailable, DatabaseError, InterfaceError), ExitStack() as held:
                held.enter_context(locks.hold(f"sink {self.sink.id}", wait_seconds=0))
                if Sink.objects.filter(id=self.sink.id, revision=self.sink.revision).update(seen_at=timezone.now()):
                    held.callback(self._resign)
                    self._leads = True
                    self._lead()
            connection.close()
            self.stopping.wait(STANDBY_SECONDS)

    def report(self) -> None:
        """Save a heartbeat. Another thread calls this, so that a long commit is not mistaken for a dead runner."""
        with self._reporting:
            if self._leads:
                self._save(timezone.now())

    def _resign(self) -> None:
        with self._reporting:
            self._leads = False
            self._save(None)

    def _save(self, seen_at: datetime | None) -> None:
        Sink.objects.filter(id=self.sink.id).update(
            seen_at=seen_at, end_offsets=self._ends, error=self._error, error_since=self._error_since
        )

    def _lead(self) -> None:
        while not self.stopping.is_set():
            fences.check()
            try:
                with closing(Topic(self.sink)) as topic:
                    self._consume(topic, Delivery(self.sink))
            except Superseded:
                raise
            except InDoubt as doubt:
                self._fail(_explained(doubt))
            except LancegateError as error:
                self._fail(error.message)
            except (DatabaseError, InterfaceError):
                self._fail("The server's database could not be used.")
            except Exception:
                logger.exception("The sink %s failed", self.sink)
                self._fail("The sink failed. The server's log has the details.")
            connection.close()
            self._pause = min(self._pause * 2 + 0.5, MAX_PAUSE_SECONDS)
            self.stopping.wait(self._pause)

    def _fail(self, message: str) -> None:
        if not self._error:
            logger.warning("The sink %s is failing: %s", self.sink, message)
        self._error, self._error_since = message.replace("\0", ""), self._error_since or timezone.now()

    def _recover(self) -> None:
        self._error, self._error_since, self._pause = "", None, 0

    def _consume(self, topic: Topic, delivery: Delivery) -> None:
        records: list[Record] = []
        size, look_at, due_at, is_reachable = 0, 0.0, None, False
        while True:
            if time.monotonic() >= look_at:
                fences.check()
                try:
                    delivery.tie_to(topic.source())
                    records += self._take_new_partitions(topic, delivery)
                    is_reachable = True
                except BrokerTrouble as error:
                    self._fail(error.message)
                    is_reachable = False
                look_at = time.monotonic() + (settings.SINK_METADATA_SECONDS if is_reachable else 1)
            arrived = topic.read(max(min(self.sink.commit_rows - len(records), _READ_AT_ONCE), 1), POLL_SECONDS)
            records += arrived
            size += sum(len(record.value or b"") + len(record.key or b"") for record in arrived)
            self._ends = self._ends | topic.ends()
            is_last = self.stopping.is_set() or topic.failure is not None
            if not topic.positions.items() <= delivery.offsets.items():
                due_at = due_at or time.monotonic() + self.sink.commit_seconds
                is_full = len(records) >= self.sink.commit_rows or size >= settings.SINK_BUFFER_BYTES
                if is_last or is_full or time.monotonic() >= due_at:
                    delivery.tie_to(topic.source())  # checked after reading, so that it covers all that was read
                    delivery.commit(records, topic.positions)
                    records, size, due_at = [], 0, None
            if topic.failure is not None:
                raise topic.failure
            # An error is cleared only once the buffered records have been committed.
            if is_reachable and due_at is None and (arrived or not self._is_behind(topic)):
                self._recover()
            if is_last:
                return

    def _is_behind(self, topic: Topic) -> bool:
        return any(self._ends.get(partition, 0) > position for partition, position in topic.positions.items())

    def _take_new_partitions(self, topic: Topic, delivery: Delivery) -> list[Record]:
        """Start reading any new partitions. Returns a dead letter for each range of offsets that has to be skipped."""
        if not (ranges := topic.new_partitions()):
            return []
        self._ends = self._ends | {partition: end for partition, (_, end) in ranges.items()}
        delivery.adopt(ranges)
        offsets, gaps = delivery.offsets, []
        for partition, (first, end) in ranges.items():
            if (offset := offsets[partition]) > end:
                raise Conflict(
                    f"The sink is at offset {offset} of partition {partition}, which ends at {end}. "
                    "If the topic was truncated, stop the sink and move its offsets."
                )
            if offset < first:
                lost = f"Kafka deleted offsets {offset} to {first - 1} of partition {partition} before they were read."
                if not self.sink.skip_lost_offsets:
                    raise Conflict(f"{lost} To go on without them, move the sink's offsets or set skip_lost_offsets.")
                gaps.append(Record(partition, first - 1, problem=lost))
        topic.begin({partition: max(offsets[partition], first) for partition, (first, _) in ranges.items()})
        return gaps


def _explained(doubt: InDoubt) -> str:
    problem = (
        f"A commit to {doubt.table} was interrupted, and another program has since removed the versions that would "
        "tell whether it happened. Stop the sink, and move its offsets"
    )
    if "offsets" not in doubt.after:
        return f"{problem} to where they are now. Some dead letters may then appear twice."
    return f"{problem} to {doubt.after['offsets']} if the table has the rows, or else {doubt.before.note['offsets']}."


def run_all(must_end: Callable[[], bool]) -> None:
    runners: dict[UUID, Runner] = {}
    report_at = 0.0
    while not must_end():
        try:
            _tend(runners)
            if time.monotonic() >= report_at:
                report_at = time.monotonic() + REPORT_SECONDS
                for runner in runners.values():
                    runner.report()
        except (DatabaseError, InterfaceError) as error:
            logger.warning("The sinks cannot reach the database: %s", error)
            connection.close()
        time.sleep(TEND_SECONDS)
    for runner in runners.values():
        runner.stopping.set()
    give_up = time.monotonic() + LAST_COMMIT_SECONDS
    for runner in runners.values():
        runner.join(max(give_up - time.monotonic(), 0))


def _tend(runners: dict[UUID, Runner]) -> None:
    """Start and stop runners to match the enabled sinks. An edited sink restarts after its old runner's last commit."""
    wanted = dict(Sink.objects.filter(enabled=True).values_list("id", "revision"))
    for sink_id, runner in list(runners.items()):
        if wanted.get(sink_id) != runner.sink.revision:
            runner.stopping.set()
        if not runner.is_alive():
            del runners[sink_id]
    for sink in Sink.objects.filter(id__in=wanted.keys() - runners.keys(), enabled=True):
        runners[sink.id] = Runner(sink)
        runners[sink.id].start()
