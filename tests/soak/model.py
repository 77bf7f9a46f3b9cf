"""What a table may hold, given what its writers were told."""

import threading
from collections import Counter, defaultdict

import lance
import pyarrow as pa

from tests.support.data import noise, tenants
from tests.support.lsm import KEY

SCHEMA = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False, metadata=KEY),
        ("tenant", pa.string()),
        ("email", pa.string()),
        ("step", pa.int64()),
    ]
)
HIDDEN = (b"secret", b"south")  # in every email and in the south's rows and blobs, and in nothing else
ABSENT, DELETED = -1, 2**62


def rows(ids, step=0):
    ids = list(ids)
    emails = [f"secret{number}@example.org" for number in ids]
    return pa.table([ids, tenants(ids), emails, [step] * len(ids)], schema=SCHEMA)


def blob(number):
    return f"{tenants([number])[0]} {number} ".encode() + noise((300, 20_000, 300_000)[number % 3], number)


def clips(ids):
    return rows(ids).append_column(lance.blob_field("media"), lance.blob_array([blob(number) for number in ids]))


class Ledger:
    """Each row has one writer, who only ever raises its ``step``.

    A write that got no clear answer may take effect or not, at any later time. So a read must find each row at a step
    that was tried, and not below the one that was acknowledged before the read began.
    """

    def __init__(self, *, is_atomic=True):
        self._lock, self._is_atomic = threading.Lock(), is_atomic
        self._tried, self._acknowledged, self._writes = defaultdict(set), {}, set()

    def tries(self, ids, step):
        with self._lock:
            self._writes.add(tuple(ids))
            for number in ids:
                self._tried[number].add(step)

    def acknowledges(self, ids, step):
        with self._lock:
            self._acknowledged |= dict.fromkeys(ids, step)

    def acknowledged(self):
        with self._lock:
            return dict(self._acknowledged)

    def check(self, found, before, shows=lambda number: True):
        """``before`` is ``acknowledged()`` from before the read."""
        ids = found["id"].to_pylist()
        steps = dict(zip(ids, found["step"].to_pylist(), strict=True))
        doubled = sorted(number for number, count in Counter(ids).items() if count > 1)
        assert not doubled, f"doubled: {doubled}"
        assert all(map(shows, ids)), "hidden rows were shown"
        with self._lock:
            unknown = {number: step for number, step in steps.items() if step not in self._tried.get(number, ())}
            assert not unknown, f"never written, or applied twice: {unknown}"
            now = {number: DELETED if DELETED in tried else ABSENT for number, tried in self._tried.items()} | steps
            lost = {each: (step, now[each]) for each, step in before.items() if shows(each) and now[each] < step}
            assert not lost, f"lost (acknowledged, found): {lost}"
            torn = [write for write in self._writes if len({steps.get(each) for each in write if shows(each)}) > 1]
            assert not (self._is_atomic and torn), f"half written: {torn}"
