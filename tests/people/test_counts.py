"""Counts that a process keeps in memory, and adds to the database from time to time."""

from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

import pytest
from django.db import connection
from django.db.models import Sum

from lancegate.core.caller import Caller
from lancegate.records.audit import log, traffic, usage
from lancegate.records.audit.models import AuditEvent, Traffic, Usage

pytestmark = pytest.mark.django_db(transaction=True)


def read_thrice():
    for _ in range(3):
        log.record_reads([log.Entry(Caller("counted", "test"), "data:SelectTable", allowed=True)])


def request_thrice():
    for _ in range(3):
        usage.note("a route", "counted", 200, 0.1)


@pytest.mark.parametrize(
    ("count", "flush", "rows", "column"),
    [
        (read_thrice, log.flush, AuditEvent.objects.filter(user="counted"), "count"),
        (request_thrice, usage.flush, Usage.objects.filter(user="counted"), "requests"),
        (lambda: traffic.served(3), usage.flush, Traffic.objects.all(), "size"),
    ],
    ids=["reads", "requests", "bytes"],
)
def test_a_reader_who_flushes_beside_another_sees_each_count_once(monkeypatch, count, flush, rows, column):
    has_begun, may_go_on, connect = Event(), Event(), type(connection.copy()).connect

    def held_once(wrapper):
        if not has_begun.is_set():
            has_begun.set()
            may_go_on.wait(60)
        connect(wrapper)

    def flush_and_read():
        try:
            flush()
            return rows.aggregate(total=Sum(column))["total"]
        finally:
            connection.close()

    flush()
    rows.delete()
    monkeypatch.setattr(type(connection.copy()), "connect", held_once)
    count()
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(flush_and_read)
        assert has_begun.wait(60)
        second = threads.submit(flush_and_read)
        wait([second], 0.3)  # time enough to overtake the first, if it could
        may_go_on.set()
        assert (first.result(), second.result()) == (3, 3)
