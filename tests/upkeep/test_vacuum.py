import os
import time
from contextlib import suppress

import httpx
import lance
import pytest

from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.jobs import run_job
from tests.support.server import fresh_name, grant
from tests.support.upkeep import append, files_in, fragmented, versions_of


def overwritten(server, times):
    table = server.put(customers())
    for number in range(times):
        append(server, table, customers(20, 100 * (number + 1)), "overwrite")
    return table


def test_the_dry_run_gives_the_bytes_that_leave_the_disk_and_a_tag_keeps_only_its_own(server, admin):
    table = server.put(clips([noise(200_000)]))
    server.dataset(table).tags.create("first", 1)
    for seed in range(1, 6):
        append(server, table, clips([noise(200_000, seed)]), "overwrite")
    before = files_in(server.location(table))
    foreseen = run_job(admin, "vacuum", table, older_than_days=0, dry_run=True)["result"]
    assert files_in(server.location(table)) == before
    done = run_job(admin, "vacuum", table, older_than_days=0)["result"]
    assert done == foreseen | {"dry_run": False}
    assert done["bytes_removed"] == sum(before.values()) - sum(files_in(server.location(table)).values()) > 800_000
    assert (versions_of(server.dataset(table)), done["kept_for"]) == ([1, 6], {"tags": [1]})
    assert admin.blob(table, 0, tag="first").content == noise(200_000)


def test_a_version_goes_only_if_every_rule_lets_it(server, admin):
    table = overwritten(server, 4)
    for keeps_all in ({}, {"retain_last": 2, "older_than_days": 1}, {"retain_last": 1, "grace_minutes": 60}):
        assert run_job(admin, "vacuum", table, **keeps_all)["result"]["versions_left"] == 5
    run_job(admin, "vacuum", table, retain_last=2)
    assert versions_of(server.dataset(table)) == [4, 5]


def test_what_branches_and_their_tags_need_stays(server, admin):
    table = overwritten(server, 3)
    dev = server.dataset(table).create_branch("dev", 2)
    for first in (500, 600, 700):
        dev = lance.write_dataset(customers(5, first), dev, mode="overwrite")
    dev.create_branch("deeper", ("dev", 3))
    dev.tags.create("tried", ("dev", 4))
    assert run_job(admin, "vacuum", table, retain_last=1)["result"]["kept_for"] == {"branches": [2]}
    assert run_job(admin, "vacuum", table, retain_last=1, branch="dev")["result"]["versions_left"] == 3
    assert versions_of(server.dataset(table)) == [2, 4]
    firsts = [admin.rows(table, **at)[0]["id"] for at in ({"branch": "deeper"}, {"tag": "tried"}, {"branch": "dev"})]
    assert firsts == [500, 600, 700]


def test_a_shallow_clone_and_its_source_outlive_each_others_upkeep(server, admin):
    source, clone = fragmented(server, 4), fresh_name()
    admin.connect().clone_table(clone, source)
    append(server, source, customers(5, 100), "overwrite")
    result = run_job(admin, "vacuum", source, retain_last=1)["result"]
    assert (result["kept_for"], result["clones"]) == ({"clones": [1]}, [f"lance.public.{clone}"])
    assert len(admin.rows(clone)) == 20
    run_job(admin, "optimize", clone)
    run_job(admin, "vacuum", clone, retain_last=1)
    assert len(admin.rows(clone)) == len(admin.rows(source, version=1)) == 20


@pytest.mark.local
def test_the_files_of_an_abandoned_write_go_after_a_week(server, admin):
    table = server.put(customers())
    old, recent = (server.location(table) / "data" / name for name in ("old.lance", "recent.lance"))
    for file in (old, recent):
        file.write_bytes(b"abandoned")
    os.utime(old, (time.time() - 8 * 86_400,) * 2)
    assert run_job(admin, "vacuum", table)["result"]["bytes_removed"] == len(b"abandoned")
    assert (old.exists(), recent.exists()) == (False, True)


def test_a_download_under_way_is_whole_or_plainly_broken(server, admin):
    blob = noise(40 * 2**20)
    table = server.put(clips([blob]))
    query = {"table": table, "column": "media", "key_column": "id", "key_value": 0, "version": 1}
    with admin.http.stream("GET", "/admin/lance/blob", params=query) as reply:
        pieces = reply.iter_raw()
        start = next(pieces)
        append(server, table, clips([b"new"]), "overwrite")
        assert run_job(admin, "vacuum", table, retain_last=1)["result"]["bytes_removed"] > len(blob)
        with suppress(httpx.TransportError):
            assert start + b"".join(pieces) == blob
    assert admin.blob(table, 0, version=1).status_code == 404


def test_only_a_maintainer_who_may_read_everything_may_vacuum(server, stranger):
    table, both = overwritten(server, 1), "data:SelectTable table:Maintain"
    refused = [
        grant(table, both, **NORTH_ONLY),
        grant(table, both, masks={"email": "hash"}),
        grant(table, "table:Maintain"),
    ]
    for person in (stranger, *map(server.person, refused)):
        person.post("jobs", 403, kind="vacuum", table=table, options={"retain_last": 1, "dry_run": True})
        person.patch(f"tables/{table}/autopilot", 403, enabled=True)
    assert run_job(server.person(grant(table, both)), "vacuum", table, retain_last=1)["result"]["versions_removed"] == 1
