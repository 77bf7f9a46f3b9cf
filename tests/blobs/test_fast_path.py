"""Blobs are fast because of what a request does not do. These tests count that, where a benchmark would time it."""

import asyncio
import random
from collections import Counter
from itertools import islice

import httpx
import lance
import pytest
from django.db.backends.utils import CursorWrapper

from lancegate.door.catalogs import catalogs
from lancegate.entrances.blobs import lookups
from lancegate.records.audit import log, traffic
from lancegate.records.iam.credentials import issue_key
from lancegate.records.iam.models import Policy, User
from lancegate.site import asgi
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.server import grant

pytestmark = [pytest.mark.local, pytest.mark.django_db(transaction=True)]

# Lance keeps these inside the data file, packed with others, and in a file of their own.
BLOBS = [noise(4096), b"hidden", noise(100_000), b"hidden", noise(5_000_000), *(b"%d" % n for n in range(5, 400))]
COSTLY = {
    "Django": (asgi, "_django"),
    "a thread": (lookups._threads, "submit"),  # noqa: SLF001
    "a query": (CursorWrapper, "_execute"),
    "an opening": (lance.LanceDataset, "__init__"),
    "a scan": (lance.LanceDataset, "scanner"),
    "Lance's blob reader": (lance.LanceDataset, "take_blobs"),
}


@pytest.fixture
def cost_of(tmp_path, monkeypatch):
    """Fetches some keys at once as a filtered user, and counts the costly calls."""
    catalogs.prepare_default(str(tmp_path))
    lance.write_dataset(clips(BLOBS), tmp_path / "public/clips.lance", data_storage_version="2.2")
    user = User.objects.create(name="reader")
    Policy.objects.create(name="north", statements=[grant("clips", **NORTH_ONLY)]).users.add(user)
    headers, calls = {"x-api-key": issue_key(user)[1]}, Counter()

    def counting(name, original):
        return lambda *arguments, **options: calls.update([name]) or original(*arguments, **options)

    for name, (owner, attribute) in COSTLY.items():
        monkeypatch.setattr(owner, attribute, counting(name, getattr(owner, attribute)))

    async def fetch(keys):
        where = "/admin/lance/blob?table=clips&column=media&key_column=id&key_value="
        async with httpx.AsyncClient(transport=httpx.ASGITransport(asgi.application), headers=headers) as client:
            replies = await asyncio.gather(*(client.get(f"http://127.0.0.1{where}{key}") for key in keys))
        assert [reply.content for reply in replies] == [BLOBS[key] for key in keys]

    def cost_of(*keys):
        calls.clear()
        runner.run(fetch(keys))
        return dict(calls)

    with asyncio.Runner() as runner:
        yield cost_of
    log.flush()
    traffic.flush()


def test_a_blob_of_any_size_is_read_from_its_file_and_not_through_django_or_lance(cost_of):
    assert cost_of(0, 2, 4).keys() == {"a thread", "a query", "an opening", "a scan"}


def cheapest(costs):
    """Rights are looked up again now and then, and the audit log has a thread of its own."""
    return min(costs, key=lambda cost: sum(cost.values()))


def test_a_blob_that_was_read_before_costs_no_query_scan_or_thread(cost_of):
    assert cheapest([cost_of(*[0, 2] * 20) for _ in range(5)]) == {}


def test_new_keys_share_one_scan_and_soon_need_none(cost_of):
    keys = iter(random.Random(1).sample(range(6, 400, 2), 190))
    together = cheapest([cost_of(*islice(keys, 30)) for _ in range(5)])
    assert together["a thread"] == 1
    assert together.get("a scan", 0) <= 1
    assert together["a query"] <= 5
    assert not any("a scan" in cost for cost in [cost_of(key) for key in keys][20:])
